# Nearly every field of a Function.
kind: Function
metadata: {name: enrich, namespace: apps, uid: UID}
spec:
  name: enricher
  tenant: acme
  namespace: logs
  clusterName: north
  className: com.example.Enrich
  replicas: 2
  maxReplicas: 6
  java: {jar: enrich.jar, jarLocation: "function://acme/logs/enrich@v2", extraDependenciesDir: deps}
  funcConfig: {greeting: "it's $(WHO)", limit: 3}
  runtimeFlags: -ea
  processingGuarantee: atmost_once
  timeout: 5000
  maxMessageRetry: 3
  deadLetterTopic: dead
  retainKeyOrdering: true
  subscriptionName: enrich
  subscriptionPosition: latest
  cleanupSubscription: true
  autoAck: false
  logTopic: log
  input:
    typeClassName: java.lang.String
    topics: [plain, sealed]
    topicPattern: persistent://acme/logs/raw-.*
    customSerdeSources: {serde: com.example.Serde}
    customSchemaSources: {named: avro, described: '{"schemaType": "json", "schemaProperties": {"a": "b"}}'}
    sourceSpecs:
      sealed:
        receiverQueueSize: 0
        consumerProperties: {c: d}
        cryptoConfig:
          cryptoKeyReaderClassName: com.example.Keys
          consumerCryptoFailureAction: DISCARD
          cryptoSecrets: [{secretName: keys, secretKey: Private_Key.pem, asVolume: /keys}]
  output:
    topic: enriched
    sinkSchemaType: avro
    customSchemaSinks: {enriched: '{"schemaProperties": {"e": "f"}}'}
    producerConf:
      batchBuilder: KEY_BASED
      cryptoConfig:
        cryptoKeyReaderClassName: com.example.Keys
        cryptoKeyReaderConfig: {path: /keys}
        encryptionKeys: [main]
        cryptoSecrets: [{secretName: keys, secretKey: Private_Key.pem, asVolume: /keys}]
  statefulConfig:
    pulsar: {serviceUrl: "bk://state:4181", javaProvider: {className: com.example.State}}
  secretsMap:
    user: {path: database, key: user}
    password: {path: database, key: password}
  pulsar:
    pulsarConfig: pulsar
    authSecret: auth
    tlsConfig: {enabled: true, hostnameVerification: true, certSecretName: ca, certSecretKey: ca.crt}
  resources:
    requests: {cpu: 1.5, memory: 1Gi, ephemeral-storage: 1G}
    limits: {cpu: 2, memory: 2Gi}
  volumeMounts: [{name: tables, mountPath: /tables}]
  pod:
    labels: {team: logs}
    annotations: {prometheus.io/scrape: "false"}
    nodeSelector: {disk: ssd}
    tolerations: [{operator: Exists}]
    securityContext: {runAsUser: 7}
    terminationGracePeriodSeconds: 20
    serviceAccountName: enrich
    imagePullSecrets: [{name: registry}]
    env: [{name: WHO, valueFrom: {configMapKeyRef: {name: people, key: who, optional: true}}}]
    volumes: [{name: tables, projected: {sources: [{configMap: {name: tables}}]}}]
    initContainers: [{name: prepare, image: prepare}]
    sidecars: [{name: proxy, image: proxy, envFrom: [{secretRef: {name: proxy}}]}]
    builtinAutoscaler: [AverageUtilizationCPUPercent50, AverageUtilizationMemoryPercent80]
