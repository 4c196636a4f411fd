# A pod is ready once its node is clean, so `kubectl rollout status` waits for the whole job.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: blixt-uninstall
  namespace: blixt-uninstall
  labels: {app: blixt, component: uninstall}
spec:
  selector:
    matchLabels: {app: blixt, component: uninstall}
  template:
    metadata:
      labels: {app: blixt, component: uninstall}
    spec:
      serviceAccountName: blixt-uninstall
      hostNetwork: true
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {operator: Exists}
      initContainers:
        # Every node runs this, so that none cleans up under an agent that still runs.
        - name: retire
          image: blixt
          imagePullPolicy: IfNotPresent
          command: [blixtctl, retire]
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
        - name: cleanup
          image: blixt
          imagePullPolicy: IfNotPresent
          command: [blixt-dataplane, cleanup]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf}
      containers:
        - name: done
          image: blixt
          imagePullPolicy: IfNotPresent
          command: [blixtctl, idle]
          securityContext: *unprivileged
      volumes:
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
