# Upstream: TCPRouteInvalidNonTCPListener and UDPRouteNotAllowedByListeners.
- step: Each protocol reaches its own route, and two references to a listener count once
  apply:
    - kind: TCPRoute
      metadata: {name: dns}
      spec: {parentRefs: [{name: edge}], rules: &rules [{backendRefs: [{name: dns, port: 53}]}]}
    - kind: UDPRoute
      metadata: {name: dns}
      spec: {parentRefs: [{name: edge, port: 53}, {name: edge, sectionName: udp, port: 53}], rules: *rules}
- step: References that reach no listener
  apply:
    - kind: TCPRoute
      metadata: {name: astray}
      spec:
        parentRefs:
          - {name: edge, sectionName: udp}
          - {name: edge, sectionName: nope}
          - {name: edge, sectionName: tcp, port: 54}
          - {group: "", kind: Service, name: edge}
        rules: *rules
    - kind: UDPRoute
      metadata: {name: astray}
      spec: {parentRefs: [{name: edge, sectionName: tcp}], rules: *rules}
