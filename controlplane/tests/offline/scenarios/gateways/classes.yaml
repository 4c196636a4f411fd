- step: Another controller's objects get no status, and the CRDs are of a supported release
  apply:
    - {kind: GatewayClass, metadata: {name: other}, spec: {controllerName: example.com/other}}
    - kind: Gateway
      metadata: {name: theirs}
      spec: {gatewayClassName: other, listeners: [{name: a, protocol: TCP, port: 1}]}
    - {kind: TCPRoute, metadata: {name: theirs}, spec: {parentRefs: [{name: theirs}, {name: missing}], rules: []}}
    - kind: CustomResourceDefinition
      metadata:
        name: gateways.gateway.networking.k8s.io
        annotations: {gateway.networking.k8s.io/bundle-version: v1.6.1}
- step: One CRD is of an unknown release
  apply:
    - kind: CustomResourceDefinition
      metadata:
        name: tcproutes.gateway.networking.k8s.io
        annotations: {gateway.networking.k8s.io/bundle-version: v1.60.0}
- step: The Gateway moves to our class
  apply:
    - kind: Gateway
      metadata: {name: theirs}
      spec: {gatewayClassName: blixt, listeners: [{name: a, protocol: TCP, port: 1}]}
- step: The class is gone
  delete: [GatewayClass blixt]
