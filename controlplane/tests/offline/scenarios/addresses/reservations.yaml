- step: What a Service holds or asks for is given to no Gateway
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.10-192.0.2.19]}}
    - kind: Service
      metadata: {name: held}
      spec: {type: LoadBalancer}
      status: {loadBalancer: {ingress: [{ip: 192.0.2.10}]}}
    - {kind: Service, metadata: {namespace: team, name: asked}, spec: {type: LoadBalancer, loadBalancerIP: 192.0.2.11}}
    - {kind: Service, metadata: {name: external}, spec: {externalIPs: [192.0.2.12]}}
    - kind: Gateway
      metadata: {name: any}
      spec: &any {gatewayClassName: blixt, listeners: &one [{name: tcp, protocol: TCP, port: 1}]}
    - {kind: Gateway, metadata: {name: wants-held}, spec: {gatewayClassName: blixt, listeners: *one, addresses: [{value: 192.0.2.10}]}}
    - {kind: Gateway, metadata: {name: wants-asked}, spec: {gatewayClassName: blixt, listeners: *one, addresses: [{value: 192.0.2.11}]}}
- step: A Service that asks later takes nothing away, and one that goes frees its address
  apply:
    - {kind: Service, metadata: {name: late}, spec: {externalIPs: [192.0.2.13]}}
  delete: [Service default/held]
- step: An address is kept for a Gateway whose GatewayConfig has yet to come
  apply:
    - kind: Gateway
      metadata: {name: pinned}
      spec:
        gatewayClassName: blixt
        listeners: *one
        addresses: [{value: 192.0.2.14}]
        infrastructure: {parametersRef: &config {group: blixt.dev, kind: GatewayConfig, name: reserved}}
    - {kind: Gateway, metadata: {name: second}, spec: *any}
- step: A pool without autoAssign is only for those who name it, also where another overlaps it
  apply:
    - {kind: AddressPool, metadata: {name: a-reserved}, spec: {addresses: [192.0.2.14, 192.0.2.16-192.0.2.18], autoAssign: false}}
    - {kind: GatewayConfig, metadata: {name: reserved}, spec: {addressPool: a-reserved}}
    - {kind: Gateway, metadata: {name: by-pool}, spec: {gatewayClassName: blixt, listeners: *one, infrastructure: {parametersRef: *config}}}
    - {kind: Gateway, metadata: {name: by-address}, spec: {gatewayClassName: blixt, listeners: *one, addresses: [{value: 192.0.2.18}]}}
    - {kind: Gateway, metadata: {name: third}, spec: *any}
    - {kind: Gateway, metadata: {name: too-many}, spec: *any}
- step: A reserved IPv6 range is passed in one step
  apply:
    - {kind: AddressPool, metadata: {name: v6}, spec: {addresses: ["2001:db8::/48"]}}
    - {kind: AddressPool, metadata: {name: v6-reserved}, spec: {addresses: ["2001:db8::/64"], autoAssign: false}}
- step: A namespace reserves no more than its cap, and nothing in a pool that does not admit it
  apply:
    - {kind: AddressPool, metadata: {name: capped}, spec: {addresses: [203.0.113.1-203.0.113.4], maxAddressesPerNamespace: 1}}
    - {kind: AddressPool, metadata: {name: closed}, spec: {addresses: [203.0.113.9], namespaceSelector: {matchLabels: {tier: gold}}}}
    - {kind: Service, metadata: {namespace: greedy, name: all}, spec: {externalIPs: [203.0.113.1, 203.0.113.2, 203.0.113.9]}}
    - kind: Gateway
      metadata: {namespace: hoarder, name: invalid}
      spec:
        gatewayClassName: blixt
        listeners: *one
        addresses: [{value: 203.0.113.3}, {value: 203.0.113.4}]
        infrastructure: {parametersRef: *config}
