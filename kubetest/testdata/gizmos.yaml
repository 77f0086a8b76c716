apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gizmos.checktype.example.com
spec:
  group: checktype.example.com
  scope: Namespaced
  names: {kind: Gizmo, plural: gizmos}
  versions:
  - {name: v0, served: false, storage: false, schema: {openAPIV3Schema: {type: object}}}
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata: {type: object, properties: {name: {type: string, maxLength: 20}}}
          count: {type: integer}
          small: {type: integer, format: int32}
          port: {type: integer, minimum: 1, maximum: 65535}
          octet: {type: integer, minimum: -1, exclusiveMinimum: true, maximum: 256, exclusiveMaximum: true}
          level: {type: integer, enum: [1, 2, 3]}
          ratio: {type: number}
          text: {type: string, nullable: true, allOf: [{minLength: 1}]}
          day: {type: string, format: date}
          size: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
          pair: {type: array, maxItems: 2, items: {type: string}}
          empty: {type: object}
          anything: {x-kubernetes-preserve-unknown-fields: true}
          loose: {type: object, additionalProperties: true}
          open: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {known: {type: string}}}
          openList: {type: array, x-kubernetes-preserve-unknown-fields: true, items: {type: object}}
          template: {type: object, x-kubernetes-embedded-resource: true, properties: {spec: {type: string}}}
          byName: {type: object, additionalProperties: {type: object, properties: {weight: {type: integer}}}}
          conditions:
            type: array
            items:
              type: object
              properties:
                type: {type: string}
                status: {type: string}
                reason: {type: string}
                message: {type: string}
                lastTransitionTime: {type: string, format: date-time}
