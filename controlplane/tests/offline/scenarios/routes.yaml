- step: A Gateway with TCP and UDP on one port, and a Service with both
  apply:
    - {kind: GatewayClass, metadata: {name: blixt}, spec: {controllerName: gateway.networking.k8s.io/blixt}}
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}
    - kind: Gateway
      metadata: {name: edge}
      spec:
        gatewayClassName: blixt
        listeners: [{name: tcp, protocol: TCP, port: 53}, {name: udp, protocol: UDP, port: 53}]
    - kind: Service
      metadata: {name: dns}
      spec: {ports: [{name: tcp, port: 53}, {name: udp, protocol: UDP, port: 53}]}
    - kind: EndpointSlice
      metadata: {name: dns-1, labels: {kubernetes.io/service-name: dns}}
      ports: [{name: tcp, port: 1053}, {name: udp, protocol: UDP, port: 2053}]
      endpoints: [{addresses: [10.0.0.1]}]
