apiVersion: v1
kind: Namespace
metadata:
  name: blixt-system
  labels:
    # For the agent. The control plane would pass as restricted.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
