apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.diff.example.com}
spec:
  group: diff.example.com
  scope: Namespaced
  preserveUnknownFields: false
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              x-kubernetes-validations:
                - rule: '!has(oldSelf.locked) || !has(self.locked) || self.size == oldSelf.size'
                  message: is locked
              properties:
                locked: {type: boolean}
                either:
                  type: object
                  properties: {a: {type: string}, b: {type: string}, c: {type: string}}
                  oneOf: [{required: [a]}, {required: [b]}]
                size: {type: integer, default: 3}
                cpu: {type: string}
                serial:
                  type: string
                  x-kubernetes-validations: [{rule: self == oldSelf, message: is set once}]
                parts:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties: {name: {type: string}, weight: {type: integer, default: 1}}
                tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}
                selector: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - {name: v2, served: true, storage: false, schema: *schema}
