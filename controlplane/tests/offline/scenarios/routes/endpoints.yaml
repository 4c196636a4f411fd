- step: Each family gets its own endpoints, and a named port may differ between slices
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1, "2001:db8::1"]}}
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, addresses: [{}, {}], listeners: [{name: tcp, protocol: TCP, port: 53}]}
    - kind: TCPRoute
      metadata: {name: dns}
      spec: {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: dns, port: 53}]}]}
    - kind: EndpointSlice
      metadata: {name: dns-2, labels: &labels {kubernetes.io/service-name: dns}}
      ports: [{name: tcp, port: 5353}]
      endpoints:
        - {addresses: [10.0.0.2], nodeName: node1, targetRef: {kind: Pod, name: dns-b}}
        - {addresses: [10.0.0.3], conditions: {ready: false}}
        - {addresses: [10.0.0.4], conditions: &leaving {ready: false, serving: true, terminating: true}}
        - {addresses: [127.0.0.1]}
        - {addresses: [169.254.0.9]}
    - kind: EndpointSlice
      metadata: {name: dns-6, labels: *labels}
      ports: [{name: tcp, port: 1053}]
      endpoints: [{addresses: ["fd00::1"]}]
    - kind: EndpointSlice
      metadata: {name: dns-names, labels: *labels}
      ports: [{name: tcp, port: 1053}]
      endpoints: [{addresses: [dns.example.com]}]
- step: An endpoint in two slices counts once, as ready
  apply:
    - kind: EndpointSlice
      metadata: {name: dns-2, labels: *labels}
      ports: [{name: tcp, port: 1053}]
      endpoints:
        - {addresses: [10.0.0.1], conditions: {ready: false}}
        - {addresses: [10.0.0.4], conditions: *leaving}
- step: With no ready endpoint left, those that still serve take over
  delete: [EndpointSlice default/dns-1]
