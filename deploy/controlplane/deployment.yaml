apiVersion: apps/v1
kind: Deployment
metadata:
  name: blixt-controlplane
  namespace: blixt-system
  labels: {app: blixt, component: controlplane}
spec:
  replicas: 2
  selector:
    matchLabels: {app: blixt, component: controlplane}
  template:
    metadata:
      labels: {app: blixt, component: controlplane}
    spec:
      serviceAccountName: blixt-controlplane
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      # A preference, so that one node can run both. Anti-affinity would count terminating pods too.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: blixt, component: controlplane}
          matchLabelKeys: [pod-template-hash]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controlplane
          image: blixt
          imagePullPolicy: IfNotPresent
          command: [blixt-controlplane]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            grpc: {port: 8081}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 8081, service: ready}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
