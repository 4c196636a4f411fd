# Generated from controlplane/api by `INSTA_UPDATE=always cargo test -p blixt-controlplane`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: traffictopologies.rollout.kusionstack.io
spec:
  group: rollout.kusionstack.io
  names:
    kind: TrafficTopology
    plural: traffictopologies
    shortNames:
    - ttopo
    singular: traffictopology
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.trafficType
      name: Type
      type: string
    - jsonPath: .spec.backend.name
      name: Backend
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps a BackendRouting for the workloads that it matches.
        properties:
          spec:
            description: Workloads, the Service in front of them, and the routes that lead to it.
            properties:
              backend:
                description: The Service in front of the workloads.
                properties:
                  apiVersion:
                    default: v1
                    description: Its API version.
                    type: string
                  kind:
                    default: Service
                    description: Its kind.
                    type: string
                  name:
                    description: Its name.
                    type: string
                required:
                - name
                type: object
              routes:
                description: The routes that lead to it.
                items:
                  description: A route in this namespace. Blixt serves TCPRoutes and UDPRoutes.
                  properties:
                    apiVersion:
                      default: gateway.networking.k8s.io/v1
                      description: Its API version.
                      type: string
                    kind:
                      default: HTTPRoute
                      description: Its kind.
                      type: string
                    name:
                      description: Its name.
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
              trafficType:
                description: Whether each cluster gets a BackendRouting of its own.
                enum:
                - InCluster
                - MultiCluster
                type: string
              workloadRef:
                description: The workloads, in this namespace of this cluster and of the registered ones.
                properties:
                  apiVersion:
                    description: Their API version.
                    type: string
                  kind:
                    description: Deployment, StatefulSet, DaemonSet, CollaSet or PodDecoration.
                    type: string
                  match:
                    description: Which of them.
                    properties:
                      names:
                        description: The workloads by name.
                        items:
                          description: One workload.
                          properties:
                            cluster:
                              description: A registered cluster. By default, this one.
                              type: string
                            name:
                              description: Its name.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      selector:
                        description: Matches the workloads' own labels. It overrides `names`.
                        nullable: true
                        properties:
                          matchExpressions:
                            description: matchExpressions is a list of label selector requirements. The requirements are ANDed.
                            items:
                              description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                              properties:
                                key:
                                  description: key is the label key that the selector applies to.
                                  type: string
                                operator:
                                  description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                                  type: string
                                values:
                                  description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is "key", the operator is "In", and the values array contains only "value". The requirements are ANDed.
                            type: object
                        type: object
                    type: object
                required:
                - apiVersion
                - kind
                - match
                type: object
            required:
            - backend
            - trafficType
            - workloadRef
            type: object
          status:
            description: The workloads that match.
            nullable: true
            properties:
              conditions:
                default: []
                description: '`Ready` says that the BackendRoutings exist, and nothing about traffic.'
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      nullable: true
                      type: string
                    lastUpdateTime:
                      description: When anything in it last changed.
                      nullable: true
                      type: string
                    message:
                      default: ''
                      description: Why, in a sentence.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation that it describes.
                      format: int64
                      type: integer
                    reason:
                      default: ''
                      description: Why, in a word.
                      type: string
                    status:
                      default: ''
                      description: '`True` or `False`.'
                      type: string
                    type:
                      default: ''
                      description: The aspect.
                      type: string
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              topologies:
                description: One entry for each workload.
                items:
                  description: A workload, and the BackendRouting for it.
                  properties:
                    backendRoutingName:
                      description: The BackendRouting.
                      type: string
                    workloadRef:
                      description: The workload.
                      properties:
                        cluster:
                          description: A registered cluster. By default, this one.
                          type: string
                        name:
                          description: Its name.
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - backendRoutingName
                  - workloadRef
                  type: object
                type: array
            type: object
        required:
        - spec
        title: TrafficTopology
        type: object
    served: true
    storage: true
    subresources:
      status: {}
