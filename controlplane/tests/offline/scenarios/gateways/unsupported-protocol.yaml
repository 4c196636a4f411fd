# Upstream: GatewayListenerUnsupportedProtocol.
- step: With no valid listener a Gateway is refused, and with one it works
  apply:
    - kind: Gateway
      metadata: {name: all-bad}
      spec: {gatewayClassName: blixt, listeners: [{name: odd, protocol: example.com/odd, port: 1}]}
    - kind: Gateway
      metadata: {name: some-bad}
      spec:
        gatewayClassName: blixt
        listeners:
          - {name: http, protocol: HTTP, port: 80}
          - {name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: missing}]}}
          - {name: tls, protocol: TLS, port: 8443, tls: {mode: Passthrough}}
          - {name: tcp, protocol: TCP, port: 8080}
