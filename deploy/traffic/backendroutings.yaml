# Generated from controlplane/api by `INSTA_UPDATE=always cargo test -p blixt-controlplane`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backendroutings.rollout.kusionstack.io
spec:
  group: rollout.kusionstack.io
  names:
    kind: BackendRouting
    plural: backendroutings
    shortNames:
    - bkr
    singular: backendrouting
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.backends.origin.name
      name: Origin
      type: string
    - jsonPath: .status.backends.stable.name
      name: Stable
      type: string
    - jsonPath: .status.backends.canary.name
      name: Canary
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Forks a Service into a stable and a canary one, and shifts routes between them.
        properties:
          spec:
            description: A Service, the routes that lead to it, and how far its canary has got.
            properties:
              backend:
                description: 'The origin: the Service that the routes name.'
                properties:
                  apiVersion:
                    default: v1
                    description: Its API version.
                    type: string
                  cluster:
                    description: A registered cluster. By default, this one.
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
              forkedBackends:
                description: The Services to fork from the origin, for `forwarding.http`.
                nullable: true
                properties:
                  canary:
                    description: The one for the pods with the label `rollout.kusionstack.io/traffic-lane=canary`.
                    nullable: true
                    properties:
                      extraLabelSelector:
                        additionalProperties:
                          type: string
                        description: Further labels that its pods have.
                        type: object
                      name:
                        description: Its name.
                        type: string
                    type: object
                  stable:
                    description: The one for the pods with the label `rollout.kusionstack.io/traffic-lane=stable`.
                    nullable: true
                    properties:
                      extraLabelSelector:
                        additionalProperties:
                          type: string
                        description: Further labels that its pods have.
                        type: object
                      name:
                        description: Its name.
                        type: string
                    type: object
                type: object
              forwarding:
                description: 'Where new flows go: either `http`, or the older `stable` and `canary`.'
                nullable: true
                properties:
                  canary:
                    description: |-
                      Forks a Service for the pods with `pod.rollout.kusionstack.io/revision=canary`, and sends
                      `weight` percent of the flows there.
                    nullable: true
                    properties:
                      http:
                        description: Rules for HTTP requests, which Blixt refuses.
                        x-kubernetes-preserve-unknown-fields: true
                      name:
                        description: The fork's name.
                        type: string
                      weight:
                        description: The canary's percentage of new flows.
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  http:
                    description: Sends flows to the `forkedBackends`. In spite of its name it applies to TCP and UDP.
                    nullable: true
                    properties:
                      canary:
                        description: Gets `weight` percent of the flows.
                        nullable: true
                        properties:
                          backendName:
                            description: One of the `forkedBackends`, or the origin.
                            type: string
                          filters:
                            description: Changes to HTTP requests, which Blixt refuses.
                            x-kubernetes-preserve-unknown-fields: true
                          matches:
                            description: Rules for HTTP requests, which Blixt refuses.
                            x-kubernetes-preserve-unknown-fields: true
                          weight:
                            description: The canary's percentage of new flows.
                            format: int32
                            maximum: 100.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                      origin:
                        description: 'Where the origin''s flows go: normally the stable fork.'
                        nullable: true
                        properties:
                          backendName:
                            description: One of the `forkedBackends`, or the origin.
                            type: string
                          filters:
                            description: Changes to HTTP requests, which Blixt refuses.
                            x-kubernetes-preserve-unknown-fields: true
                          matches:
                            description: Rules for HTTP requests, which Blixt refuses.
                            x-kubernetes-preserve-unknown-fields: true
                          weight:
                            description: The canary's percentage of new flows.
                            format: int32
                            maximum: 100.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                      stable:
                        description: Takes the place of `origin`.
                        nullable: true
                        properties:
                          backendName:
                            description: One of the `forkedBackends`, or the origin.
                            type: string
                          filters:
                            description: Changes to HTTP requests, which Blixt refuses.
                            x-kubernetes-preserve-unknown-fields: true
                          matches:
                            description: Rules for HTTP requests, which Blixt refuses.
                            x-kubernetes-preserve-unknown-fields: true
                          weight:
                            description: The canary's percentage of new flows.
                            format: int32
                            maximum: 100.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        type: object
                    type: object
                  stable:
                    description: |-
                      Forks a Service for the pods with `pod.rollout.kusionstack.io/revision=base`, and sends
                      the origin's flows there.
                    nullable: true
                    properties:
                      http:
                        description: Rules for HTTP requests, which Blixt refuses.
                        x-kubernetes-preserve-unknown-fields: true
                      name:
                        description: The fork's name.
                        type: string
                      weight:
                        description: The canary's percentage of new flows.
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                type: object
              routes:
                description: The routes to shift. They are never edited.
                items:
                  description: A reference, with its cluster.
                  properties:
                    apiVersion:
                      default: gateway.networking.k8s.io/v1
                      description: Its API version.
                      type: string
                    cluster:
                      description: A registered cluster. By default, this one.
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
                description: Whether it shifts the share of the backend's cluster alone.
                enum:
                - InCluster
                - MultiCluster
                type: string
            required:
            - backend
            - trafficType
            type: object
          status:
            description: Whether traffic flows as the spec says, in both of KusionStack's shapes.
            nullable: true
            properties:
              backends:
                default: {}
                description: The Services.
                properties:
                  canary:
                    description: For its canary fork.
                    nullable: true
                    properties:
                      conditions:
                        default:
                          ready: false
                        description: Its state.
                        properties:
                          ready:
                            default: false
                            description: It is as the spec says.
                            type: boolean
                          terminating:
                            description: It is about to be deleted.
                            type: boolean
                        type: object
                      name:
                        default: ''
                        description: Its name.
                        type: string
                    type: object
                  origin:
                    description: For the Service that the routes name.
                    nullable: true
                    properties:
                      conditions:
                        default:
                          ready: false
                        description: Its state.
                        properties:
                          ready:
                            default: false
                            description: It is as the spec says.
                            type: boolean
                          terminating:
                            description: It is about to be deleted.
                            type: boolean
                        type: object
                      name:
                        default: ''
                        description: Its name.
                        type: string
                    type: object
                  stable:
                    description: For its stable fork.
                    nullable: true
                    properties:
                      conditions:
                        default:
                          ready: false
                        description: Its state.
                        properties:
                          ready:
                            default: false
                            description: It is as the spec says.
                            type: boolean
                          terminating:
                            description: It is about to be deleted.
                            type: boolean
                        type: object
                      name:
                        default: ''
                        description: Its name.
                        type: string
                    type: object
                type: object
              conditions:
                default: []
                description: '`BackendReady`, `RouteReady` and `Ready`.'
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
              phase:
                default: ''
                description: '`BackendUpgrading`, `RouteSyncing` or `Ready`.'
                type: string
              routeStatuses:
                description: The routes, in the older shape.
                items:
                  description: A route, in the older shape.
                  properties:
                    apiVersion:
                      default: gateway.networking.k8s.io/v1
                      description: Its API version.
                      type: string
                    cluster:
                      description: A registered cluster. By default, this one.
                      type: string
                    kind:
                      default: HTTPRoute
                      description: Its kind.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    synced:
                      default: false
                      description: Whether the agents send its flows as the spec says.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              routes:
                description: The routes.
                items:
                  description: A route.
                  properties:
                    apiVersion:
                      default: gateway.networking.k8s.io/v1
                      description: Its API version.
                      type: string
                    cluster:
                      description: A registered cluster. By default, this one.
                      type: string
                    condition:
                      default:
                        message: ''
                        observedGeneration: 0
                        reason: ''
                        status: ''
                        type: ''
                      description: Whether the agents send its flows as the spec says.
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
                    forwarding:
                      description: Where they go.
                      nullable: true
                      properties:
                        canary:
                          description: For its canary fork.
                          nullable: true
                          properties:
                            backendName:
                              default: ''
                              description: The Service.
                              type: string
                            conditions:
                              default:
                                ready: false
                              description: The traffic's state.
                              properties:
                                ready:
                                  default: false
                                  description: It is as the spec says.
                                  type: boolean
                                terminating:
                                  description: It is about to be deleted.
                                  type: boolean
                              type: object
                          type: object
                        origin:
                          description: For the Service that the routes name.
                          nullable: true
                          properties:
                            backendName:
                              default: ''
                              description: The Service.
                              type: string
                            conditions:
                              default:
                                ready: false
                              description: The traffic's state.
                              properties:
                                ready:
                                  default: false
                                  description: It is as the spec says.
                                  type: boolean
                                terminating:
                                  description: It is about to be deleted.
                                  type: boolean
                              type: object
                          type: object
                        stable:
                          description: For its stable fork.
                          nullable: true
                          properties:
                            backendName:
                              default: ''
                              description: The Service.
                              type: string
                            conditions:
                              default:
                                ready: false
                              description: The traffic's state.
                              properties:
                                ready:
                                  default: false
                                  description: It is as the spec says.
                                  type: boolean
                                terminating:
                                  description: It is about to be deleted.
                                  type: boolean
                              type: object
                          type: object
                      type: object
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
                type: array
            type: object
        required:
        - spec
        title: BackendRouting
        type: object
    served: true
    storage: true
    subresources:
      status: {}
