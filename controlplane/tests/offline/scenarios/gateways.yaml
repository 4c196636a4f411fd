- step: A class and a pool
  apply:
    - {kind: GatewayClass, metadata: {name: blixt}, spec: {controllerName: gateway.networking.k8s.io/blixt}}
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1-192.0.2.9]}}
