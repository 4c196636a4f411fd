- step: Two Gateways share an address
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1]}}
    - kind: Gateway
      metadata: {name: a}
      spec:
        gatewayClassName: blixt
        addresses: &shared [{value: 192.0.2.1}]
        allowedListeners: &all {namespaces: {from: All}}
        listeners: [{name: web, protocol: TCP, port: 80}]
    - kind: Gateway
      metadata: {name: b}
      spec: {gatewayClassName: blixt, addresses: *shared, allowedListeners: *all, listeners: [{name: tls, protocol: TCP, port: 443}]}
- step: A set that asks for the other Gateway's port loses only that listener
  apply:
    - kind: ListenerSet
      metadata: {namespace: team, name: on-a, creationTimestamp: "2025-01-02T00:00:00Z"}
      spec:
        parentRef: {namespace: default, name: a}
        listeners: [{name: tls, protocol: TCP, port: 443}, {name: ssh, protocol: TCP, port: 22}]
- step: Between the sets of two Gateways, the older has the port
  apply:
    - kind: ListenerSet
      metadata: {namespace: team, name: on-b, creationTimestamp: "2025-01-01T00:00:00Z"}
      spec: {parentRef: {namespace: default, name: b}, listeners: [{name: ssh, protocol: TCP, port: 22}]}
- step: The set gets the ports once they are free
  delete: [Gateway default/b, ListenerSet team/on-b]
