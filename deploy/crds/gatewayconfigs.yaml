# Generated from controlplane/api by `INSTA_UPDATE=always cargo test -p blixt-controlplane`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gatewayconfigs.blixt.dev
spec:
  group: blixt.dev
  names:
    categories:
    - blixt
    kind: GatewayConfig
    plural: gatewayconfigs
    singular: gatewayconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.forwarding
      name: Forwarding
      type: string
    - jsonPath: .spec.addressPool
      name: Pool
      type: string
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Settings that a Gateway or a GatewayClass names in its parametersRef.
        properties:
          spec:
            description: Every field is optional. A Gateway's own GatewayConfig overrides its class's, field by field.
            properties:
              addressPool:
                description: The AddressPool that new addresses come from. By default, any that the namespace may use.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              allowedSources:
                description: |-
                  The prefixes that clients may come from. Absent admits all, and an empty list none. A
                  Gateway can narrow its class's list, but not widen it.
                items:
                  maxLength: 49
                  minLength: 1
                  type: string
                maxItems: 256
                nullable: true
                type: array
              forwarding:
                description: |-
                  How packets reach the backends. Nat, the default, asks nothing of the network. With Direct the
                  backend sees the client's address, and connections outlive the node that announces the address.
                enum:
                - Nat
                - Direct
                nullable: true
                type: string
              sessionAffinity:
                description: ClientIP sends all flows of one client address to one endpoint. The default is None.
                enum:
                - None
                - ClientIP
                nullable: true
                type: string
              tcpIdleTimeout:
                description: How long an established TCP connection may be silent, from 1s to 30d. The default is 3h.
                nullable: true
                pattern: ^([0-9]{1,7}[dhms]){1,4}$
                type: string
              udpIdleTimeout:
                description: How long a UDP flow may be silent, from 1s to 30d. The default is 60s.
                nullable: true
                pattern: ^([0-9]{1,7}[dhms]){1,4}$
                type: string
            type: object
          status:
            description: How the last reconcile ended.
            nullable: true
            properties:
              conditions:
                default: []
                description: At most one condition, whose type is the state.
                items:
                  description: The state that an object is in.
                  properties:
                    message:
                      description: The whole error, or a remark on a success.
                      type: string
                    status:
                      description: Always `True`.
                      type: string
                    type:
                      description: The state.
                      enum:
                      - ReconcileSucceeded
                      - ReconcileFailed
                      - Deleting
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              friendlyDescription:
                default: ''
                description: The state, in one short line.
                type: string
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              usefulErrorMessage:
                description: What is wrong, if anything is.
                type: string
            type: object
        required:
        - spec
        title: GatewayConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
