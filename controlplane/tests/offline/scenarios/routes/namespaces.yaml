- step: Only the Gateway's namespace is allowed by default
  apply:
    - kind: TCPRoute
      metadata: {namespace: team, name: app}
      spec: {parentRefs: [{namespace: default, name: edge}], rules: []}
- step: All, and a selector that does not match yet
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec:
        gatewayClassName: blixt
        listeners:
          - {name: all, protocol: TCP, port: 1, allowedRoutes: {namespaces: {from: All}}}
          - name: selected
            protocol: TCP
            port: 2
            allowedRoutes:
              namespaces:
                from: Selector
                selector:
                  matchLabels: {kubernetes.io/metadata.name: team}
                  matchExpressions: [{key: tier, operator: In, values: [gold]}]
- step: The namespace gets its label
  apply:
    - {kind: Namespace, metadata: {name: team, labels: {tier: gold}}}
