# Generated from controlplane/functions/src/api by `INSTA_UPDATE=always cargo test -p blixt-functions`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functionmeshes.compute.functionmesh.io
spec:
  group: compute.functionmesh.io
  names:
    kind: FunctionMesh
    plural: functionmeshes
    singular: functionmesh
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.condition.status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Functions, Sources and Sinks that are managed together.
        properties:
          spec:
            description: The mesh's entries. Each needs a `name`, and becomes the spec of the object `<mesh>-<name>`.
            properties:
              functions:
                items:
                  description: The code, the topics that it reads and writes, and its pods.
                  properties:
                    autoAck:
                      description: Whether a message is acknowledged once it is processed. True by default.
                      type: boolean
                    className:
                      description: The class to run.
                      type: string
                    cleanupSubscription:
                      type: boolean
                    clusterName:
                      description: The Pulsar cluster. `kubernetes` by default.
                      type: string
                    deadLetterTopic:
                      description: Where a message goes after `maxMessageRetry`.
                      type: string
                    forwardSourceMessageProperty:
                      description: Whether a message's properties are copied to its result. True by default.
                      type: boolean
                    funcConfig:
                      description: The function's own configuration. `$(VAR)` stands for a variable of the container.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    golang:
                      description: Runs the function as a Go program.
                      properties:
                        go:
                          description: The program in the container.
                          type: string
                        goLocation:
                          description: Where the program is downloaded from, if the image lacks it.
                          type: string
                      required:
                      - go
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    image:
                      description: The container's image. The runtime's runner by default.
                      type: string
                    imagePullPolicy:
                      description: '`IfNotPresent` by default.'
                      type: string
                    input:
                      description: The topics to read.
                      properties:
                        customSchemaSources:
                          additionalProperties:
                            type: string
                          description: More topics, each with a schema type, or with JSON that has `schemaType`.
                          type: object
                        customSerdeSources:
                          additionalProperties:
                            type: string
                          description: More topics, each with the class that deserializes its messages.
                          type: object
                        sourceSpecs:
                          additionalProperties:
                            properties:
                              consumerProperties:
                                additionalProperties:
                                  type: string
                                type: object
                              cryptoConfig:
                                description: End-to-end encryption of the messages.
                                properties:
                                  consumerCryptoFailureAction:
                                    enum:
                                    - FAIL
                                    - DISCARD
                                    - CONSUME
                                    - SEND
                                    type: string
                                  cryptoKeyReaderClassName:
                                    type: string
                                  cryptoKeyReaderConfig:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  cryptoSecrets:
                                    items:
                                      properties:
                                        asVolume:
                                          description: The directory in which the key is mounted.
                                          type: string
                                        secretKey:
                                          type: string
                                        secretName:
                                          type: string
                                      required:
                                      - secretKey
                                      - secretName
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: array
                                  encryptionKeys:
                                    items:
                                      type: string
                                    type: array
                                  producerCryptoFailureAction:
                                    enum:
                                    - FAIL
                                    - DISCARD
                                    - CONSUME
                                    - SEND
                                    type: string
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              isRegexPattern:
                                type: boolean
                              receiverQueueSize:
                                format: int32
                                type: integer
                              schemaProperties:
                                additionalProperties:
                                  type: string
                                type: object
                              schemaType:
                                type: string
                              serdeClassname:
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          description: More topics, each with its consumer's settings.
                          type: object
                        topicPattern:
                          description: A regular expression for more topics.
                          type: string
                        topics:
                          items:
                            type: string
                          type: array
                        typeClassName:
                          description: The messages' Java type. `[B`, which is bytes, by default.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    java:
                      description: Runs the code with the Java runner.
                      properties:
                        extraDependenciesDir:
                          description: A directory of more JAR files for the class path.
                          type: string
                        jar:
                          description: The JAR or NAR file in the container.
                          type: string
                        jarLocation:
                          description: Where the file is downloaded from, if the image lacks it.
                          type: string
                      required:
                      - jar
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    logTopic:
                      description: The topic for the function's log.
                      type: string
                    maxMessageRetry:
                      description: How often a failed message is delivered again. For ever by default.
                      format: int32
                      type: integer
                    maxPendingAsyncRequests:
                      description: Accepted, and not passed to the runner.
                      format: int32
                      type: integer
                    maxReplicas:
                      description: The autoscaler's upper bound. Without it there is no autoscaler.
                      format: int32
                      type: integer
                    minReplicas:
                      description: The autoscaler's lower bound. By default, `replicas` when the autoscaler was made.
                      format: int32
                      type: integer
                    name:
                      description: The name in Pulsar. The object's by default.
                      type: string
                    namespace:
                      description: The Pulsar namespace. `default` by default.
                      type: string
                    output:
                      description: The topic to write.
                      properties:
                        customSchemaSinks:
                          additionalProperties:
                            type: string
                          description: By topic, JSON with `schemaProperties` and `consumerProperties`.
                          type: object
                        producerConf:
                          properties:
                            batchBuilder:
                              type: string
                            cryptoConfig:
                              description: End-to-end encryption of the messages.
                              properties:
                                consumerCryptoFailureAction:
                                  enum:
                                  - FAIL
                                  - DISCARD
                                  - CONSUME
                                  - SEND
                                  type: string
                                cryptoKeyReaderClassName:
                                  type: string
                                cryptoKeyReaderConfig:
                                  additionalProperties:
                                    type: string
                                  type: object
                                cryptoSecrets:
                                  items:
                                    properties:
                                      asVolume:
                                        description: The directory in which the key is mounted.
                                        type: string
                                      secretKey:
                                        type: string
                                      secretName:
                                        type: string
                                    required:
                                    - secretKey
                                    - secretName
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                                encryptionKeys:
                                  items:
                                    type: string
                                  type: array
                                producerCryptoFailureAction:
                                  enum:
                                  - FAIL
                                  - DISCARD
                                  - CONSUME
                                  - SEND
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            maxPendingMessages:
                              format: int32
                              type: integer
                            maxPendingMessagesAcrossPartitions:
                              format: int32
                              type: integer
                            useThreadLocalProducers:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        sinkSchemaType:
                          type: string
                        sinkSerdeClassName:
                          type: string
                        topic:
                          type: string
                        typeClassName:
                          description: The messages' Java type. `[B`, which is bytes, by default.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    pod:
                      description: Settings for the pods and their autoscaler.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        autoScalingBehavior:
                          description: The autoscaler's behavior.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        autoScalingMetrics:
                          description: The autoscaler's metrics, where there is no built-in rule.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        builtinAutoscaler:
                          description: Rules such as `AverageUtilizationCPUPercent80`, for `CPU` or `Memory` at 20, 50 or 80.
                          items:
                            type: string
                          type: array
                        env:
                          description: More variables for the runner's container.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        imagePullSecrets:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        initContainers:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                        nodeSelector:
                          additionalProperties:
                            type: string
                          type: object
                        securityContext:
                          description: User 10000 and group 10001 by default.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        serviceAccountName:
                          type: string
                        sidecars:
                          description: More containers, which come before the runner's.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        terminationGracePeriodSeconds:
                          description: 0 by default.
                          format: int64
                          type: integer
                        tolerations:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        volumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    processingGuarantee:
                      description: How often a message may be processed. `atleast_once` by default.
                      enum:
                      - atleast_once
                      - atmost_once
                      - effectively_once
                      type: string
                    pulsar:
                      description: How to reach Pulsar.
                      properties:
                        authSecret:
                          description: A Secret with `clientAuthenticationPlugin` and `clientAuthenticationParameters`.
                          type: string
                        pulsarConfig:
                          description: A ConfigMap with `brokerServiceURL` and, for downloads, `webServiceURL`.
                          type: string
                        tlsConfig:
                          description: TLS settings, which win over `tlsSecret`.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        tlsSecret:
                          description: |-
                            A Secret with `tlsTrustCertsFilePath`, `tlsAllowInsecureConnection` and
                            `tlsHostnameVerificationEnable`.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    python:
                      description: Runs the function with the Python runner.
                      properties:
                        py:
                          description: The file in the container.
                          type: string
                        pyLocation:
                          description: Where the file is downloaded from, if the image lacks it.
                          type: string
                      required:
                      - py
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    replicas:
                      default: 1
                      description: How many pods run.
                      format: int32
                      minimum: 1.0
                      type: integer
                    resources:
                      description: The container's requests and limits.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    retainKeyOrdering:
                      description: Whether messages with one key are processed in order.
                      type: boolean
                    retainOrdering:
                      description: Whether messages are processed in order.
                      type: boolean
                    runtimeFlags:
                      description: Passed to the runner in its function details.
                      type: string
                    secretsMap:
                      additionalProperties:
                        properties:
                          key:
                            type: string
                          path:
                            description: The Secret's name.
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      description: Keys of Secrets, by the name that the code knows them by.
                      type: object
                    statefulConfig:
                      description: Where the function keeps its state.
                      properties:
                        pulsar:
                          properties:
                            javaProvider:
                              properties:
                                className:
                                  type: string
                                config:
                                  description: Accepted, and not passed to the runner.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            serviceUrl:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    subscriptionName:
                      type: string
                    subscriptionPosition:
                      description: Where a new subscription starts. `earliest` by default.
                      enum:
                      - latest
                      - earliest
                      type: string
                    tenant:
                      description: The Pulsar tenant. `public` by default.
                      type: string
                    timeout:
                      description: After how many milliseconds an unacknowledged message is delivered again.
                      format: int32
                      type: integer
                    volumeMounts:
                      description: The container's mounts, of `pod.volumes`.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              sinks:
                items:
                  description: The connector, the topics that it reads, and its pods.
                  properties:
                    autoAck:
                      description: Whether a message is acknowledged once it is processed. True by default.
                      type: boolean
                    className:
                      description: The class to run.
                      type: string
                    cleanupSubscription:
                      type: boolean
                    clusterName:
                      description: The Pulsar cluster. `kubernetes` by default.
                      type: string
                    deadLetterTopic:
                      description: Where a message goes after `maxMessageRetry`.
                      type: string
                    image:
                      description: The container's image. The runtime's runner by default.
                      type: string
                    imagePullPolicy:
                      description: '`IfNotPresent` by default.'
                      type: string
                    input:
                      description: The topics to read.
                      properties:
                        customSchemaSources:
                          additionalProperties:
                            type: string
                          description: More topics, each with a schema type, or with JSON that has `schemaType`.
                          type: object
                        customSerdeSources:
                          additionalProperties:
                            type: string
                          description: More topics, each with the class that deserializes its messages.
                          type: object
                        sourceSpecs:
                          additionalProperties:
                            properties:
                              consumerProperties:
                                additionalProperties:
                                  type: string
                                type: object
                              cryptoConfig:
                                description: End-to-end encryption of the messages.
                                properties:
                                  consumerCryptoFailureAction:
                                    enum:
                                    - FAIL
                                    - DISCARD
                                    - CONSUME
                                    - SEND
                                    type: string
                                  cryptoKeyReaderClassName:
                                    type: string
                                  cryptoKeyReaderConfig:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  cryptoSecrets:
                                    items:
                                      properties:
                                        asVolume:
                                          description: The directory in which the key is mounted.
                                          type: string
                                        secretKey:
                                          type: string
                                        secretName:
                                          type: string
                                      required:
                                      - secretKey
                                      - secretName
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: array
                                  encryptionKeys:
                                    items:
                                      type: string
                                    type: array
                                  producerCryptoFailureAction:
                                    enum:
                                    - FAIL
                                    - DISCARD
                                    - CONSUME
                                    - SEND
                                    type: string
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              isRegexPattern:
                                type: boolean
                              receiverQueueSize:
                                format: int32
                                type: integer
                              schemaProperties:
                                additionalProperties:
                                  type: string
                                type: object
                              schemaType:
                                type: string
                              serdeClassname:
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          description: More topics, each with its consumer's settings.
                          type: object
                        topicPattern:
                          description: A regular expression for more topics.
                          type: string
                        topics:
                          items:
                            type: string
                          type: array
                        typeClassName:
                          description: The messages' Java type. `[B`, which is bytes, by default.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    java:
                      description: Runs the code with the Java runner.
                      properties:
                        extraDependenciesDir:
                          description: A directory of more JAR files for the class path.
                          type: string
                        jar:
                          description: The JAR or NAR file in the container.
                          type: string
                        jarLocation:
                          description: Where the file is downloaded from, if the image lacks it.
                          type: string
                      required:
                      - jar
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxMessageRetry:
                      description: How often a failed message is delivered again. For ever by default.
                      format: int32
                      type: integer
                    maxReplicas:
                      description: The autoscaler's upper bound. Without it there is no autoscaler.
                      format: int32
                      type: integer
                    minReplicas:
                      description: The autoscaler's lower bound. By default, `replicas` when the autoscaler was made.
                      format: int32
                      type: integer
                    name:
                      description: The name in Pulsar. The object's by default.
                      type: string
                    namespace:
                      description: The Pulsar namespace. `default` by default.
                      type: string
                    negativeAckRedeliveryDelayMs:
                      description: How long after a failure a message is delivered again.
                      format: int32
                      type: integer
                    pod:
                      description: Settings for the pods and their autoscaler.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        autoScalingBehavior:
                          description: The autoscaler's behavior.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        autoScalingMetrics:
                          description: The autoscaler's metrics, where there is no built-in rule.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        builtinAutoscaler:
                          description: Rules such as `AverageUtilizationCPUPercent80`, for `CPU` or `Memory` at 20, 50 or 80.
                          items:
                            type: string
                          type: array
                        env:
                          description: More variables for the runner's container.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        imagePullSecrets:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        initContainers:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                        nodeSelector:
                          additionalProperties:
                            type: string
                          type: object
                        securityContext:
                          description: User 10000 and group 10001 by default.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        serviceAccountName:
                          type: string
                        sidecars:
                          description: More containers, which come before the runner's.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        terminationGracePeriodSeconds:
                          description: 0 by default.
                          format: int64
                          type: integer
                        tolerations:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        volumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    processingGuarantee:
                      description: How often a message may be processed. `atleast_once` by default.
                      enum:
                      - atleast_once
                      - atmost_once
                      - effectively_once
                      type: string
                    pulsar:
                      description: How to reach Pulsar.
                      properties:
                        authSecret:
                          description: A Secret with `clientAuthenticationPlugin` and `clientAuthenticationParameters`.
                          type: string
                        pulsarConfig:
                          description: A ConfigMap with `brokerServiceURL` and, for downloads, `webServiceURL`.
                          type: string
                        tlsConfig:
                          description: TLS settings, which win over `tlsSecret`.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        tlsSecret:
                          description: |-
                            A Secret with `tlsTrustCertsFilePath`, `tlsAllowInsecureConnection` and
                            `tlsHostnameVerificationEnable`.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    replicas:
                      default: 1
                      description: How many pods run.
                      format: int32
                      minimum: 1.0
                      type: integer
                    resources:
                      description: The container's requests and limits.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    retainOrdering:
                      description: Whether messages are processed in order.
                      type: boolean
                    runtimeFlags:
                      description: Passed to the runner in its function details.
                      type: string
                    secretsMap:
                      additionalProperties:
                        properties:
                          key:
                            type: string
                          path:
                            description: The Secret's name.
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      description: Keys of Secrets, by the name that the code knows them by.
                      type: object
                    sinkConfig:
                      description: The connector's own configuration. `$(VAR)` stands for a variable of the container.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    sinkType:
                      description: Accepted, and not passed to the runner.
                      type: string
                    subscriptionName:
                      type: string
                    subscriptionPosition:
                      description: Where a new subscription starts. `earliest` by default.
                      enum:
                      - latest
                      - earliest
                      type: string
                    tenant:
                      description: The Pulsar tenant. `public` by default.
                      type: string
                    timeout:
                      description: After how many milliseconds an unacknowledged message is delivered again.
                      format: int32
                      type: integer
                    volumeMounts:
                      description: The container's mounts, of `pod.volumes`.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              sources:
                items:
                  description: The connector, the topic that it writes, and its pods.
                  properties:
                    className:
                      description: The class to run.
                      type: string
                    clusterName:
                      description: The Pulsar cluster. `kubernetes` by default.
                      type: string
                    forwardSourceMessageProperty:
                      description: Whether a message's properties are copied to its result. True by default.
                      type: boolean
                    image:
                      description: The container's image. The runtime's runner by default.
                      type: string
                    imagePullPolicy:
                      description: '`IfNotPresent` by default.'
                      type: string
                    java:
                      description: Runs the code with the Java runner.
                      properties:
                        extraDependenciesDir:
                          description: A directory of more JAR files for the class path.
                          type: string
                        jar:
                          description: The JAR or NAR file in the container.
                          type: string
                        jarLocation:
                          description: Where the file is downloaded from, if the image lacks it.
                          type: string
                      required:
                      - jar
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxReplicas:
                      description: The autoscaler's upper bound. Without it there is no autoscaler.
                      format: int32
                      type: integer
                    minReplicas:
                      description: The autoscaler's lower bound. By default, `replicas` when the autoscaler was made.
                      format: int32
                      type: integer
                    name:
                      description: The name in Pulsar. The object's by default.
                      type: string
                    namespace:
                      description: The Pulsar namespace. `default` by default.
                      type: string
                    output:
                      description: The topic to write.
                      properties:
                        customSchemaSinks:
                          additionalProperties:
                            type: string
                          description: By topic, JSON with `schemaProperties` and `consumerProperties`.
                          type: object
                        producerConf:
                          properties:
                            batchBuilder:
                              type: string
                            cryptoConfig:
                              description: End-to-end encryption of the messages.
                              properties:
                                consumerCryptoFailureAction:
                                  enum:
                                  - FAIL
                                  - DISCARD
                                  - CONSUME
                                  - SEND
                                  type: string
                                cryptoKeyReaderClassName:
                                  type: string
                                cryptoKeyReaderConfig:
                                  additionalProperties:
                                    type: string
                                  type: object
                                cryptoSecrets:
                                  items:
                                    properties:
                                      asVolume:
                                        description: The directory in which the key is mounted.
                                        type: string
                                      secretKey:
                                        type: string
                                      secretName:
                                        type: string
                                    required:
                                    - secretKey
                                    - secretName
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                                encryptionKeys:
                                  items:
                                    type: string
                                  type: array
                                producerCryptoFailureAction:
                                  enum:
                                  - FAIL
                                  - DISCARD
                                  - CONSUME
                                  - SEND
                                  type: string
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            maxPendingMessages:
                              format: int32
                              type: integer
                            maxPendingMessagesAcrossPartitions:
                              format: int32
                              type: integer
                            useThreadLocalProducers:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        sinkSchemaType:
                          type: string
                        sinkSerdeClassName:
                          type: string
                        topic:
                          type: string
                        typeClassName:
                          description: The messages' Java type. `[B`, which is bytes, by default.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    pod:
                      description: Settings for the pods and their autoscaler.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        autoScalingBehavior:
                          description: The autoscaler's behavior.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        autoScalingMetrics:
                          description: The autoscaler's metrics, where there is no built-in rule.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        builtinAutoscaler:
                          description: Rules such as `AverageUtilizationCPUPercent80`, for `CPU` or `Memory` at 20, 50 or 80.
                          items:
                            type: string
                          type: array
                        env:
                          description: More variables for the runner's container.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        imagePullSecrets:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        initContainers:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                        nodeSelector:
                          additionalProperties:
                            type: string
                          type: object
                        securityContext:
                          description: User 10000 and group 10001 by default.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        serviceAccountName:
                          type: string
                        sidecars:
                          description: More containers, which come before the runner's.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        terminationGracePeriodSeconds:
                          description: 0 by default.
                          format: int64
                          type: integer
                        tolerations:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        volumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    processingGuarantee:
                      description: How often a message may be processed. `atleast_once` by default.
                      enum:
                      - atleast_once
                      - atmost_once
                      - effectively_once
                      type: string
                    pulsar:
                      description: How to reach Pulsar.
                      properties:
                        authSecret:
                          description: A Secret with `clientAuthenticationPlugin` and `clientAuthenticationParameters`.
                          type: string
                        pulsarConfig:
                          description: A ConfigMap with `brokerServiceURL` and, for downloads, `webServiceURL`.
                          type: string
                        tlsConfig:
                          description: TLS settings, which win over `tlsSecret`.
                          properties:
                            allowInsecure:
                              type: boolean
                            certSecretKey:
                              type: string
                            certSecretName:
                              description: The Secret with the certificate to trust.
                              type: string
                            enabled:
                              type: boolean
                            hostnameVerification:
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        tlsSecret:
                          description: |-
                            A Secret with `tlsTrustCertsFilePath`, `tlsAllowInsecureConnection` and
                            `tlsHostnameVerificationEnable`.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    replicas:
                      default: 1
                      description: How many pods run.
                      format: int32
                      minimum: 0.0
                      type: integer
                    resources:
                      description: The container's requests and limits.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    runtimeFlags:
                      description: Passed to the runner in its function details.
                      type: string
                    secretsMap:
                      additionalProperties:
                        properties:
                          key:
                            type: string
                          path:
                            description: The Secret's name.
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      description: Keys of Secrets, by the name that the code knows them by.
                      type: object
                    sourceConfig:
                      description: The connector's own configuration. `$(VAR)` stands for a variable of the container.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    sourceType:
                      description: Accepted, and not passed to the runner.
                      type: string
                    tenant:
                      description: The Pulsar tenant. `public` by default.
                      type: string
                    volumeMounts:
                      description: The container's mounts, of `pod.volumes`.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: How far each entry has come, by its name.
            properties:
              condition:
                description: Whether all entries are ready.
                properties:
                  action:
                    description: 'What it takes: `Create`, `Update`, `Wait` or `NoAction`.'
                    type: string
                  condition:
                    description: What is to hold, such as `StatefulSetReady`.
                    type: string
                  status:
                    description: '`True` or `False`.'
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              functionConditions:
                additionalProperties:
                  properties:
                    action:
                      description: 'What it takes: `Create`, `Update`, `Wait` or `NoAction`.'
                      type: string
                    condition:
                      description: What is to hold, such as `StatefulSetReady`.
                      type: string
                    status:
                      description: '`True` or `False`.'
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: object
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              sinkConditions:
                additionalProperties:
                  properties:
                    action:
                      description: 'What it takes: `Create`, `Update`, `Wait` or `NoAction`.'
                      type: string
                    condition:
                      description: What is to hold, such as `StatefulSetReady`.
                      type: string
                    status:
                      description: '`True` or `False`.'
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: object
              sourceConditions:
                additionalProperties:
                  properties:
                    action:
                      description: 'What it takes: `Create`, `Update`, `Wait` or `NoAction`.'
                      type: string
                    condition:
                      description: What is to hold, such as `StatefulSetReady`.
                      type: string
                    status:
                      description: '`True` or `False`.'
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: object
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: FunctionMesh
        type: object
    served: true
    storage: true
    subresources:
      status: {}
