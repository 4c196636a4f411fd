# Upstream: GatewayInvalidParametersRef.
- step: The class's GatewayConfig is missing
  apply:
    - kind: GatewayClass
      metadata: {name: blixt}
      spec:
        controllerName: gateway.networking.k8s.io/blixt
        parametersRef: {group: blixt.dev, kind: GatewayConfig, namespace: infra, name: defaults}
    - kind: Gateway
      metadata: {name: edge}
      spec:
        gatewayClassName: blixt
        infrastructure: {parametersRef: {group: blixt.dev, kind: GatewayConfig, name: own}}
        listeners: [{name: tcp, protocol: TCP, port: 1}, {name: udp, protocol: UDP, port: 1}]
- step: The Gateway overrides its class's fields, but only narrows its sources
  apply:
    - kind: GatewayConfig
      metadata: {namespace: infra, name: defaults}
      spec: {allowedSources: [10.0.0.0/8, 198.51.100.0/24, "2001:db8::/32"], tcpIdleTimeout: 1h, udpIdleTimeout: 5s}
    - kind: GatewayConfig
      metadata: {name: own}
      spec:
        allowedSources: [10.1.2.3/16, 198.0.0.0/8, 203.0.113.9, "::/0"]
        forwarding: Direct
        sessionAffinity: ClientIP
        udpIdleTimeout: 1m30s
- step: Sources that the class does not admit leave none
  apply:
    - {kind: GatewayConfig, metadata: {name: own}, spec: {allowedSources: [203.0.113.0/24]}}
- step: An invalid GatewayConfig stops the traffic, and the address is kept
  apply:
    - {kind: GatewayConfig, metadata: {name: own}, spec: {tcpIdleTimeout: 31d}}
- step: A reference to another kind outranks invalid listeners
  apply:
    - kind: Gateway
      metadata: {name: odd}
      spec:
        gatewayClassName: blixt
        infrastructure: {parametersRef: {group: "", kind: ConfigMap, name: own}}
        listeners: [{name: http, protocol: HTTP, port: 80}]
