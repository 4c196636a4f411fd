apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: blixt-controlplane
  namespace: blixt-system
  labels: {app: blixt, component: controlplane}
spec:
  # Unlike minAvailable, this lets a node drain when the Deployment is scaled to one.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: blixt, component: controlplane}
