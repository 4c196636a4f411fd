- step: Invalid and empty backends keep their share
  apply:
    - {kind: Service, metadata: {name: empty}, spec: {clusterIP: None, ports: [{port: 80}]}}
    - {kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: example.com}}
    - kind: TCPRoute
      metadata: {name: mixed}
      spec:
        parentRefs: [{name: edge}]
        rules:
          - backendRefs:
              - {name: dns, port: 53, weight: 70}
              - {name: empty, port: 80, weight: 0}
              - {name: missing, port: 80, weight: 30}
              - {name: dns, port: 54}
              - {name: alias, port: 80}
              - {group: example.com, kind: Bucket, name: dns, port: 53}
- step: The rules of a v1alpha2 route are one list, and a port must have the route's protocol
  apply:
    - {kind: Service, metadata: {name: web}, spec: {ports: [{port: 80, protocol: UDP, appProtocol: kubernetes.io/h2c}]}}
    - apiVersion: gateway.networking.k8s.io/v1alpha2
      kind: UDPRoute
      metadata: {name: rules}
      spec:
        parentRefs: [{name: edge}]
        rules:
          - backendRefs: [{name: dns, port: 53}, {name: empty, port: 80}]
          - backendRefs: [{name: dns, port: 53, weight: 2}, {name: web, port: 80}]
