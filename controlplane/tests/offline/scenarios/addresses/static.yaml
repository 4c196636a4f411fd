# Upstream: GatewayStaticAddresses and GatewayOptionalAddressValue.
- step: An unsupported type
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}
    - kind: Gateway
      metadata: {name: edge}
      spec:
        gatewayClassName: blixt
        listeners: &one [{name: tcp, protocol: TCP, port: 1}]
        addresses: [{type: Hostname, value: example.com}, {value: 198.51.100.1}, {value: 192.0.2.5}]
- step: One of two lies outside every pool
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, listeners: *one, addresses: [{value: 198.51.100.1}, {value: 192.0.2.5}]}
- step: One is a node's
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, listeners: *one, addresses: [{value: 192.0.2.2}, {value: 192.0.2.5}]}
- step: Entries without a value get free addresses, and pass over the node's
  apply:
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, listeners: *one, addresses: [{type: IPAddress}, {value: 192.0.2.5}, {}]}
- step: A node takes an address that is in use
  apply:
    - {kind: Node, metadata: {name: node2}, status: {addresses: [{type: ExternalIP, address: 192.0.2.1}]}}
