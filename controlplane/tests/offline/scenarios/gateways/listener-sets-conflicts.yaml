# Upstream: ListenerSet{Protocol,Hostname}Conflict, and ListenerSetReferenceGrant.
- step: The Gateway wins a port, and then the oldest set
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec:
        gatewayClassName: blixt
        allowedListeners: {namespaces: {from: All}}
        listeners: [{name: own, protocol: TCP, port: 1}]
    - kind: ListenerSet
      metadata: {namespace: team, name: older, creationTimestamp: "2025-01-01T00:00:00Z"}
      spec:
        parentRef: {namespace: default, name: edge}
        listeners: [{name: clash, protocol: TCP, port: 1}, {name: own, protocol: TCP, port: 2}]
    - kind: ListenerSet
      metadata: {namespace: team, name: newer, creationTimestamp: "2025-01-02T00:00:00Z"}
      spec: {parentRef: {namespace: default, name: edge}, listeners: [{name: clash, protocol: TCP, port: 2}]}
- step: A route attaches by naming the set, and inherits no grant from the Gateway's namespace
  apply:
    - kind: ReferenceGrant
      metadata: {namespace: data, name: for-default}
      spec:
        from: [{group: gateway.networking.k8s.io, kind: TCPRoute, namespace: default}]
        to: [{group: "", kind: Service}]
    - kind: TCPRoute
      metadata: {namespace: team, name: db}
      spec:
        parentRefs: [{kind: ListenerSet, name: older, sectionName: own}, {namespace: default, name: edge, port: 2}]
        rules: [{backendRefs: [{namespace: data, name: db, port: 5432}]}]
- step: The port passes on when its holder is deleted
  delete: [ListenerSet team/older]
