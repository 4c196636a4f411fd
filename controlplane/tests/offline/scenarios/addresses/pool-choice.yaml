- step: Pools by namespace and by name
  apply:
    - kind: AddressPool
      metadata: {name: gold}
      spec:
        addresses: [192.0.2.8/30]
        namespaceSelector: {matchLabels: {tier: gold}}
        maxAddressesPerNamespace: 1
    - {kind: AddressPool, metadata: {name: routed}, spec: {addresses: [198.51.100.1], announce: false}}
    - {kind: Namespace, metadata: {name: team, labels: {tier: gold}}}
    - {kind: GatewayConfig, metadata: {namespace: team, name: named}, spec: {addressPool: routed}}
    - kind: Gateway
      metadata: {namespace: team, name: any}
      spec: &any {gatewayClassName: blixt, listeners: &one [{name: tcp, protocol: TCP, port: 1}]}
    - kind: Gateway
      metadata: {namespace: team, name: named}
      spec:
        gatewayClassName: blixt
        listeners: *one
        infrastructure: {parametersRef: {group: blixt.dev, kind: GatewayConfig, name: named}}
- step: Capped, exhausted and not admitted
  apply:
    - {kind: Gateway, metadata: {namespace: team, name: capped}, spec: *any}
    - kind: Gateway
      metadata: {name: outsider}
      spec: {gatewayClassName: blixt, listeners: *one, addresses: [{value: 192.0.2.9}]}
- step: A freed address goes to the Gateway that waits
  delete: [Gateway team/any]
