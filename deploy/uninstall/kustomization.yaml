# Uninstalls Blixt with kubectl alone. It has a namespace of its own, so that it also works after
# install.yaml was deleted.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - access.yaml
  - daemonset.yaml
