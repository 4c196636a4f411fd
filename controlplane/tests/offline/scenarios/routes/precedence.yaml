- step: All are accepted, and the oldest gets the traffic
  apply:
    - kind: TCPRoute
      metadata: {name: z-oldest, creationTimestamp: "2025-01-01T00:00:00Z"}
      spec: &spec {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: dns, port: 53}]}]}
    - {kind: TCPRoute, metadata: {name: b-tied, creationTimestamp: "2025-01-02T00:00:00Z"}, spec: *spec}
    - {kind: TCPRoute, metadata: {name: a-tied, creationTimestamp: "2025-01-02T00:00:00Z"}, spec: *spec}
- step: A route that is being deleted gives way, and a tie goes by name
  apply:
    - kind: TCPRoute
      metadata: {name: z-oldest, creationTimestamp: "2025-01-01T00:00:00Z", deletionTimestamp: "2025-01-03T00:00:00Z"}
      spec: *spec
