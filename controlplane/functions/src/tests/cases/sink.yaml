# A connector from a package, with an autoscaler of its own design.
kind: Sink
metadata: {name: archive, namespace: apps, uid: UID}
spec:
  className: com.example.Archive
  maxReplicas: 4
  java: {jar: archive.nar, jarLocation: "sink://public/default/archive"}
  sinkConfig: {bucket: logs}
  retainOrdering: true
  negativeAckRedeliveryDelayMs: 250
  input: {topics: [enriched], typeClassName: java.lang.String}
  pulsar: {pulsarConfig: pulsar, tlsSecret: tls, tlsConfig: {enabled: false}}
  resources: {requests: {memory: 1G}}
  pod:
    autoScalingMetrics: [{type: Pods, pods: {metric: {name: backlog}, target: {type: AverageValue, averageValue: 1k}}}]
    autoScalingBehavior: {scaleDown: {stabilizationWindowSeconds: 600}}
