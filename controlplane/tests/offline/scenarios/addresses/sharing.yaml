- step: Different ports in one namespace share an address
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1]}}
    - kind: Gateway
      metadata: {name: older, creationTimestamp: "2025-01-02T00:00:00Z"}
      spec: &tcp {gatewayClassName: blixt, addresses: &shared [{value: 192.0.2.1}], listeners: [{name: a, protocol: TCP, port: 1}]}
    - kind: Gateway
      metadata: {name: newer, creationTimestamp: "2025-01-03T00:00:00Z"}
      spec: &udp {gatewayClassName: blixt, addresses: *shared, listeners: [{name: a, protocol: UDP, port: 1}]}
- step: Newcomers are refused for a port or a namespace, whatever their age
  apply:
    - {kind: Gateway, metadata: {name: clash, creationTimestamp: "2025-01-01T00:00:00Z"}, spec: *tcp}
    - kind: Gateway
      metadata: {namespace: team, name: stranger}
      spec: {gatewayClassName: blixt, addresses: *shared, listeners: [{name: a, protocol: TCP, port: 2}]}
- step: The one that grows into the other's port goes, and frees its own
  apply:
    - {kind: Gateway, metadata: {name: older, creationTimestamp: "2025-01-02T00:00:00Z"}, spec: *udp}
