# Upstream: GatewayInvalidRouteKind. GatewayInvalidTLSConfiguration and the GatewaySecret tests have
# no counterpart but this one: a TCP listener takes no certificate.
- step: Route kinds that the listener cannot take
  apply:
    - kind: Gateway
      metadata: {name: kinds}
      spec:
        gatewayClassName: blixt
        listeners:
          - {name: only-bad, protocol: TCP, port: 1, allowedRoutes: {kinds: [{kind: UDPRoute}]}}
          - {name: mixed, protocol: UDP, port: 1, allowedRoutes: {kinds: [{kind: Odd}, {kind: UDPRoute}]}}
- step: What only a file can hold, since the CRD refuses it
  apply:
    - kind: Gateway
      metadata: {name: values}
      spec:
        gatewayClassName: blixt
        listeners:
          - {name: twin-a, protocol: TCP, port: 1}
          - {name: twin-b, protocol: TCP, port: 1}
          - {name: tls, protocol: TCP, port: 2, tls: {certificateRefs: [{name: cert}]}}
          - {name: host, protocol: UDP, port: 3, hostname: example.com}
          - {name: port, protocol: UDP, port: 65536}
          - {name: selector, protocol: UDP, port: 4, allowedRoutes: {namespaces: {from: Selector}}}
