- step: Our own record is kept, even outside the pools, and another controller's is not
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.4/30]}}
    - kind: Gateway
      metadata: {name: ours}
      spec: &spec {gatewayClassName: blixt, listeners: [{name: tcp, protocol: TCP, port: 1}]}
      status:
        addresses: [{value: 198.51.100.1}]
        conditions:
          - {type: blixt.dev/Announced, status: "False", reason: Routed}
          - {type: example.com/Billed, status: "True", reason: Paid, message: Left alone}
    - kind: Gateway
      metadata: {name: theirs}
      spec: *spec
      status: {addresses: [{value: 198.51.100.2}]}
