# Generated from controlplane/api by `INSTA_UPDATE=always cargo test -p blixt-controlplane`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trafficsplits.split.smi-spec.io
spec:
  group: split.smi-spec.io
  names:
    kind: TrafficSplit
    plural: trafficsplits
    shortNames:
    - ts
    singular: trafficsplit
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.service
      name: Service
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha4
    schema:
      openAPIV3Schema:
        description: Divides the new flows of every route that leads to one Service among other Services.
        properties:
          spec:
            description: The root Service, and the Services that get its new flows.
            properties:
              backends:
                description: The Services in this namespace that get the flows. The root may be one of them.
                items:
                  description: A Service, and its share.
                  properties:
                    service:
                      description: Its name. It need not exist yet.
                      type: string
                    weight:
                      description: 'Its share out of the sum: a number, or a quantity such as `500m`. The default is 0.'
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - service
                  type: object
                type: array
              matches:
                description: The HTTP requests to split. Blixt sees no requests, and ignores a split that has any.
                items:
                  description: A reference to a group of HTTP routes.
                  properties:
                    apiGroup:
                      description: Its API group.
                      nullable: true
                      type: string
                    kind:
                      description: Its kind.
                      type: string
                    name:
                      description: Its name.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              service:
                description: 'The root: a Service in this namespace, as `name`, `name.namespace` or its full DNS name.'
                type: string
            required:
            - backends
            - service
            type: object
        required:
        - spec
        title: TrafficSplit
        type: object
    served: true
    storage: true
  - additionalPrinterColumns:
    - jsonPath: .spec.service
      name: Service
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: Divides the new flows of every route that leads to one Service among other Services.
        properties:
          spec:
            description: The root Service, and the Services that get its new flows.
            properties:
              backends:
                description: The Services in this namespace that get the flows. The root may be one of them.
                items:
                  description: A Service, and its share.
                  properties:
                    service:
                      description: Its name. It need not exist yet.
                      type: string
                    weight:
                      description: 'Its share out of the sum: a number, or a quantity such as `500m`. The default is 0.'
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - service
                  type: object
                type: array
              matches:
                description: The HTTP requests to split. Blixt sees no requests, and ignores a split that has any.
                items:
                  description: A reference to a group of HTTP routes.
                  properties:
                    apiGroup:
                      description: Its API group.
                      nullable: true
                      type: string
                    kind:
                      description: Its kind.
                      type: string
                    name:
                      description: Its name.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              service:
                description: 'The root: a Service in this namespace, as `name`, `name.namespace` or its full DNS name.'
                type: string
            required:
            - backends
            - service
            type: object
        required:
        - spec
        title: TrafficSplit
        type: object
    served: true
    storage: false
  - additionalPrinterColumns:
    - jsonPath: .spec.service
      name: Service
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: Divides the new flows of every route that leads to one Service among other Services.
        properties:
          spec:
            description: The root Service, and the Services that get its new flows.
            properties:
              backends:
                description: The Services in this namespace that get the flows. The root may be one of them.
                items:
                  description: A Service, and its share.
                  properties:
                    service:
                      description: Its name. It need not exist yet.
                      type: string
                    weight:
                      description: 'Its share out of the sum: a number, or a quantity such as `500m`. The default is 0.'
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - service
                  type: object
                type: array
              matches:
                description: The HTTP requests to split. Blixt sees no requests, and ignores a split that has any.
                items:
                  description: A reference to a group of HTTP routes.
                  properties:
                    apiGroup:
                      description: Its API group.
                      nullable: true
                      type: string
                    kind:
                      description: Its kind.
                      type: string
                    name:
                      description: Its name.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              service:
                description: 'The root: a Service in this namespace, as `name`, `name.namespace` or its full DNS name.'
                type: string
            required:
            - backends
            - service
            type: object
        required:
        - spec
        title: TrafficSplit
        type: object
    served: true
    storage: false
  - additionalPrinterColumns:
    - jsonPath: .spec.service
      name: Service
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Divides the new flows of every route that leads to one Service among other Services.
        properties:
          spec:
            description: The root Service, and the Services that get its new flows.
            properties:
              backends:
                description: The Services in this namespace that get the flows. The root may be one of them.
                items:
                  description: A Service, and its share.
                  properties:
                    service:
                      description: Its name. It need not exist yet.
                      type: string
                    weight:
                      description: 'Its share out of the sum: a number, or a quantity such as `500m`. The default is 0.'
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - service
                  type: object
                type: array
              matches:
                description: The HTTP requests to split. Blixt sees no requests, and ignores a split that has any.
                items:
                  description: A reference to a group of HTTP routes.
                  properties:
                    apiGroup:
                      description: Its API group.
                      nullable: true
                      type: string
                    kind:
                      description: Its kind.
                      type: string
                    name:
                      description: Its name.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                nullable: true
                type: array
              service:
                description: 'The root: a Service in this namespace, as `name`, `name.namespace` or its full DNS name.'
                type: string
            required:
            - backends
            - service
            type: object
        required:
        - spec
        title: TrafficSplit
        type: object
    served: true
    storage: false
