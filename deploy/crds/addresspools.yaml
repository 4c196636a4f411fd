# Generated from controlplane/api by `INSTA_UPDATE=always cargo test -p blixt-controlplane`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addresspools.blixt.dev
spec:
  group: blixt.dev
  names:
    categories:
    - blixt
    kind: AddressPool
    plural: addresspools
    singular: addresspool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .status.assigned
      name: Assigned
      type: integer
    - jsonPath: .status.available
      name: Available
      type: integer
    - jsonPath: .status.friendlyDescription
      name: Description
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Addresses that Blixt may give to Gateways.
        properties:
          spec:
            description: The addresses in the pool, and who may have them.
            properties:
              addresses:
                description: |-
                  Single addresses, ranges (`192.0.2.200-192.0.2.240`) and prefixes (`192.0.2.64/28`), in
                  IPv4, IPv6 or both.
                items:
                  maxLength: 100
                  minLength: 1
                  type: string
                maxItems: 256
                minItems: 1
                type: array
              announce:
                default: true
                description: |-
                  Whether a node answers ARP and NDP for the addresses. Turn it off where the network routes
                  them to the nodes.
                type: boolean
              maxAddressesPerNamespace:
                description: The most addresses that one namespace may hold from the pool. No limit by default.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              namespaceSelector:
                description: The namespaces whose Gateways may use the pool. All may by default.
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
            required:
            - addresses
            type: object
          status:
            description: Whether the pool is valid, and how much of it is in use.
            nullable: true
            properties:
              assigned:
                default: 0
                description: How many of its addresses Gateways hold.
                format: int64
                type: integer
              available:
                default: 0
                description: How many can still be given out, counted up to 2,147,483,647.
                format: int64
                type: integer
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
              conflicts:
                description: |-
                  Its addresses that another host on the link has answered for, which Blixt does not take. At
                  most 100 are listed.
                items:
                  description: An address that another host has.
                  properties:
                    address:
                      description: The address.
                      type: string
                    mac:
                      description: The host's MAC address.
                      type: string
                  required:
                  - address
                  - mac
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
        title: AddressPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
