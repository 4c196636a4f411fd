# Upstream: GatewayInfrastructure.
- step: With no pool, a Service asks for the address
  apply:
    - kind: Gateway
      metadata: {name: edge, uid: "1"}
      spec:
        gatewayClassName: blixt
        infrastructure: {labels: {team: a}, annotations: {metallb.io/address-pool: lan}}
        listeners: [{name: udp, protocol: UDP, port: 53}]
- step: The provider answers
  apply:
    - kind: Service
      metadata:
        name: edge-blixt
        labels: {blixt.gateway.networking.k8s.io/owned-by-gateway: edge}
        ownerReferences: [{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, name: edge, uid: "1"}]
      spec: {type: LoadBalancer}
      status: {loadBalancer: {ingress: [{ip: 203.0.113.7}]}}
- step: Adding a pool moves nothing
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.1]}}
- step: Deleting the Service does
  delete: [Service default/edge-blixt]
