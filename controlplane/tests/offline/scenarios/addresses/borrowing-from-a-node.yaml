- step: A user's Service of the usual name is left alone
  apply:
    - {kind: Service, metadata: {name: edge-blixt}, spec: {}}
    - kind: Gateway
      metadata: {name: edge, uid: "1"}
      spec: {gatewayClassName: blixt, listeners: [{name: ssh, protocol: TCP, port: 22}]}
- step: The provider hands out a node's own address
  apply:
    - kind: Service
      metadata:
        name: gateway-1
        labels: {blixt.gateway.networking.k8s.io/owned-by-gateway: edge}
        ownerReferences: [{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, name: edge, uid: "1"}]
      spec: {type: LoadBalancer}
      status: {loadBalancer: {ingress: [{ip: 192.0.2.2}]}}
- step: The remedy works
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1]}}
