- step: A Gateway gets one address of each family
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.8/30, "2001:db8::/64"]}}
    - kind: Gateway
      metadata: {name: edge}
      spec: {gatewayClassName: blixt, listeners: [{name: tcp, protocol: TCP, port: 1}]}
- step: An overlapping pool moves nothing
  apply:
    - {kind: AddressPool, metadata: {name: also}, spec: {addresses: [192.0.2.1-192.0.2.8]}}
- step: Nor does shrinking
  delete: [AddressPool also]
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.10/31, "2001:db8::/64"], announce: false}}
- step: Nor a malformed pool
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.11-192.0.2.10]}}
- step: Nor deleting the last one
  delete: [AddressPool lan]
