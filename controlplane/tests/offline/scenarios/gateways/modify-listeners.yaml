# Upstream: GatewayModifyListeners and GatewayObservedGenerationBump.
- step: One listener, and a route for all
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, listeners: [{name: a, protocol: TCP, port: 1}]}
    - {kind: TCPRoute, metadata: {name: all}, spec: {parentRefs: [{name: edge}], rules: []}}
- step: A listener is added
  apply:
    - kind: Gateway
      metadata: {name: edge, generation: 2}
      spec:
        gatewayClassName: blixt
        listeners: [{name: a, protocol: TCP, port: 1}, {name: b, protocol: TCP, port: 2}]
- step: The first is removed
  apply:
    - kind: Gateway
      metadata: {name: edge, generation: 3}
      spec: {gatewayClassName: blixt, listeners: [{name: b, protocol: TCP, port: 2}]}
- step: The Gateway is being deleted
  apply:
    - kind: Gateway
      metadata: {name: edge, generation: 4, deletionTimestamp: "2025-01-01T00:00:00Z"}
      spec: {gatewayClassName: blixt, listeners: [{name: b, protocol: TCP, port: 2}]}
