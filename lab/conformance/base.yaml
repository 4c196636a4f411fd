# Takes the place of the suite's base manifests, whose HTTP Gateways would never become ready.
# It holds what the TCP and UDP tests use: three namespaces and a DNS server. The suite also
# waits for a ready pod in each namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: gateway-conformance-infra
  labels: {gateway-conformance: infra}
---
apiVersion: v1
kind: Namespace
metadata:
  name: gateway-conformance-app-backend
  labels: {gateway-conformance: backend}
---
apiVersion: v1
kind: Namespace
metadata:
  name: gateway-conformance-web-backend
  labels: {gateway-conformance: backend}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: gateway-conformance-infra}
data:
  # It answers every name itself, and asks no other resolver.
  Corefile: |
    .:53 {
      whoami
    }
---
apiVersion: v1
kind: Service
metadata: {name: coredns, namespace: gateway-conformance-infra}
spec:
  selector: {app: coredns}
  ports:
    - {name: dns, protocol: UDP, port: 53}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: gateway-conformance-infra}
spec:
  selector:
    matchLabels: {app: coredns}
  template:
    metadata:
      labels: {app: coredns}
    spec:
      containers:
        - name: coredns
          image: localhost/coredns:lab
          args: [-conf, /etc/coredns/Corefile]
          volumeMounts:
            - {name: config, mountPath: /etc/coredns}
      volumes:
        - name: config
          configMap: {name: coredns}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: idle, namespace: gateway-conformance-app-backend}
spec:
  selector:
    matchLabels: {app: idle}
  template:
    metadata:
      labels: {app: idle}
    spec:
      containers: [{name: idle, image: "localhost/pause:lab"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: idle, namespace: gateway-conformance-web-backend}
spec:
  selector:
    matchLabels: {app: idle}
  template:
    metadata:
      labels: {app: idle}
    spec:
      containers: [{name: idle, image: "localhost/pause:lab"}]
