- step: A class and a node
  apply:
    - {kind: GatewayClass, metadata: {name: blixt}, spec: {controllerName: gateway.networking.k8s.io/blixt}}
    - kind: Node
      metadata: {name: node1}
      status: {addresses: [{type: InternalIP, address: 192.0.2.2}, {type: Hostname, address: node1}]}
