# Generators and templates are kept as they are written, and checked by the controller, which can then name one that it
# does not support.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: applicationsets.argoproj.io
spec:
  group: argoproj.io
  scope: Namespaced
  names:
    kind: ApplicationSet
    singular: applicationset
    plural: applicationsets
    shortNames: [appset, appsets]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Health, type: string, jsonPath: .status.health.status}
        - {name: Apps, type: integer, jsonPath: .status.resourcesCount}
        - {name: Message, type: string, jsonPath: .status.health.message, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [metadata, spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [generators, template]
              properties:
                generators:
                  type: array
                  items: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
                template:
                  type: object
                  required: [metadata, spec]
                  properties:
                    metadata: *anything
                    spec: *anything
                templatePatch: {type: string}
                goTemplate: {type: boolean}
                goTemplateOptions: &strings {type: array, items: {type: string}}
                applyNestedSelectors: {type: boolean}
                syncPolicy:
                  type: object
                  properties:
                    applicationsSync: {type: string, enum: [sync, create-only, create-update, create-delete]}
                    preserveResourcesOnDeletion: {type: boolean}
                preservedFields:
                  type: object
                  properties:
                    annotations: *strings
                    labels: *strings
                ignoreApplicationDifferences:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      jsonPointers: *strings
                      jqPathExpressions: *strings
                strategy:
                  type: object
                  properties:
                    type: {type: string}
                    deletionOrder: {type: string}
                    rollingSync:
                      type: object
                      properties:
                        steps:
                          type: array
                          items:
                            type: object
                            properties:
                              maxUpdate:
                                anyOf: [{type: integer}, {type: string}]
                                x-kubernetes-int-or-string: true
                              matchExpressions:
                                type: array
                                items:
                                  type: object
                                  properties:
                                    key: {type: string}
                                    operator: {type: string}
                                    values: *strings
            status:
              type: object
              properties:
                health: &health
                  type: object
                  properties:
                    status: {type: string}
                    message: {type: string}
                    lastTransitionTime: &time {type: string, format: date-time}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: *time
                resourcesCount: {type: integer, format: int64}
                resources:
                  type: array
                  items:
                    type: object
                    properties:
                      group: {type: string}
                      version: {type: string}
                      kind: {type: string}
                      namespace: {type: string}
                      name: {type: string}
                      status: {type: string}
                      health: *health
                applicationStatus:
                  type: array
                  items:
                    type: object
                    required: [application, step, status, message, targetRevisions]
                    properties:
                      application: {type: string}
                      step: {type: string}
                      status: {type: string}
                      message: {type: string}
                      targetRevisions: *strings
                      lastTransitionTime: *time
