- step: One Gateway is offered too few addresses, and another one that is taken
  apply:
    - kind: Gateway
      metadata: {name: few, uid: "1"}
      spec: {gatewayClassName: blixt, addresses: [{}, {}], listeners: &ssh [{name: ssh, protocol: TCP, port: 22}]}
    - kind: Service
      metadata:
        name: few-blixt
        labels: {blixt.gateway.networking.k8s.io/owned-by-gateway: few}
        ownerReferences: [{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, name: few, uid: "1"}]
      spec: {type: LoadBalancer}
      status: {loadBalancer: {ingress: [{ip: 198.51.100.1}]}}
    - {kind: Gateway, metadata: {name: taken, uid: "2"}, spec: {gatewayClassName: blixt, listeners: *ssh}}
    - kind: Service
      metadata:
        name: taken-blixt
        labels: {blixt.gateway.networking.k8s.io/owned-by-gateway: taken}
        ownerReferences: [{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, name: taken, uid: "2"}]
      spec: {type: LoadBalancer}
      status: {loadBalancer: {ingress: [{ip: 198.51.100.1}]}}
- step: A pool is enough for the one that has no address
  apply:
    - {kind: AddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.4/30]}}
- step: The other moves when its Service is deleted
  delete: [Service default/few-blixt]
