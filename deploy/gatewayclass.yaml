apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: blixt
spec:
  controllerName: gateway.networking.k8s.io/blixt
  description: TCP and UDP load balancing in eBPF
