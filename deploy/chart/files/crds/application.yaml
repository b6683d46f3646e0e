# It keeps the fields that Argo CD 3.6's Application keeps, and no others, so that what works with one CRD
# works with the other.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: applications.argoproj.io
spec:
  group: argoproj.io
  scope: Namespaced
  names:
    kind: Application
    singular: application
    plural: applications
    shortNames: [app, apps]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      # No status subresource: one patch must be able to write the result and clear `operation`.
      additionalPrinterColumns:
        - {name: Sync Status, type: string, jsonPath: .status.sync.status}
        - {name: Health Status, type: string, jsonPath: .status.health.status}
        - {name: Operation, type: string, jsonPath: .status.operationState.phase}
        - {name: Project, type: string, jsonPath: .spec.project}
        - {name: Revision, type: string, jsonPath: .status.sync.revision, priority: 1}
        - {name: Destination, type: string, jsonPath: .spec.destination.namespace, priority: 1}
        - {name: Message, type: string, jsonPath: .status.operationState.message, priority: 1}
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
              required: [project, destination]
              properties:
                project: {type: string}
                destination: &destination
                  type: object
                  properties:
                    server: {type: string}
                    name: {type: string}
                    namespace: {type: string}
                source: &source
                  type: object
                  required: [repoURL]
                  properties:
                    repoURL: {type: string}
                    path: {type: string}
                    chart: {type: string}
                    targetRevision: {type: string}
                    tagPrefix: {type: string}
                    ref: {type: string}
                    name: {type: string}
                    helm: &helm
                      type: object
                      properties:
                        releaseName: {type: string}
                        namespace: {type: string}
                        version: {type: string}
                        kubeVersion: {type: string}
                        values: {type: string}
                        passCredentials: {type: boolean}
                        ignoreMissingValueFiles: {type: boolean}
                        skipCrds: {type: boolean}
                        skipTests: {type: boolean}
                        skipSchemaValidation: {type: boolean}
                        valueFiles: {type: array, items: {type: string}}
                        apiVersions: {type: array, items: {type: string}}
                        valuesObject: {type: object, x-kubernetes-preserve-unknown-fields: true}
                        parameters:
                          type: array
                          items:
                            type: object
                            properties:
                              name: {type: string}
                              value: {type: string}
                              forceString: {type: boolean}
                        fileParameters:
                          type: array
                          items:
                            type: object
                            properties:
                              name: {type: string}
                              path: {type: string}
                    kustomize: &kustomize
                      type: object
                      properties:
                        namePrefix: {type: string}
                        nameSuffix: {type: string}
                        namespace: {type: string}
                        version: {type: string}
                        kubeVersion: {type: string}
                        forceCommonLabels: {type: boolean}
                        labelWithoutSelector: {type: boolean}
                        labelIncludeTemplates: {type: boolean}
                        forceCommonAnnotations: {type: boolean}
                        commonAnnotationsEnvsubst: {type: boolean}
                        ignoreMissingComponents: {type: boolean}
                        images: {type: array, items: {type: string}}
                        components: {type: array, items: {type: string}}
                        apiVersions: {type: array, items: {type: string}}
                        commonLabels: {type: object, additionalProperties: {type: string}}
                        commonAnnotations: {type: object, additionalProperties: {type: string}}
                        replicas:
                          type: array
                          items:
                            type: object
                            required: [name, count]
                            properties:
                              name: {type: string}
                              count:
                                anyOf: [{type: integer}, {type: string}]
                                x-kubernetes-int-or-string: true
                        patches:
                          type: array
                          items:
                            type: object
                            properties:
                              patch: {type: string}
                              path: {type: string}
                              target:
                                type: object
                                properties:
                                  group: {type: string}
                                  version: {type: string}
                                  kind: {type: string}
                                  namespace: {type: string}
                                  name: {type: string}
                                  labelSelector: {type: string}
                                  annotationSelector: {type: string}
                              options: {type: object, additionalProperties: {type: boolean}}
                    directory: &directory
                      type: object
                      properties:
                        include: {type: string}
                        exclude: {type: string}
                        recurse: {type: boolean}
                        disableExtensionFilter: {type: boolean}
                        jsonnet:
                          type: object
                          properties:
                            extVars: &jsonnetVariables
                              type: array
                              items:
                                type: object
                                required: [name, value]
                                properties:
                                  name: {type: string}
                                  value: {type: string}
                                  code: {type: boolean}
                            tlas: *jsonnetVariables
                            libs: {type: array, items: {type: string}}
                    plugin: &plugin
                      type: object
                      properties:
                        name: {type: string}
                        env: &nameValuePairs
                          type: array
                          items:
                            type: object
                            required: [name, value]
                            properties:
                              name: {type: string}
                              value: {type: string}
                        parameters:
                          type: array
                          items:
                            type: object
                            properties:
                              name: {type: string}
                              string: {type: string}
                              array: {type: array, items: {type: string}}
                              map: {type: object, additionalProperties: {type: string}}
                sources:
                  type: array
                  items: *source
                sourceHydrator:
                  type: object
                  required: [drySource, syncSource]
                  properties:
                    drySource:
                      type: object
                      required: [repoURL, path, targetRevision]
                      properties:
                        repoURL: {type: string}
                        path: {type: string}
                        targetRevision: {type: string}
                        helm: *helm
                        kustomize: *kustomize
                        directory: *directory
                        plugin: *plugin
                    syncSource:
                      type: object
                      required: [targetBranch, path]
                      properties:
                        repoURL: {type: string}
                        targetBranch: {type: string}
                        path: {type: string, minLength: 1, pattern: '^.{2,}|[^./]$'}
                    hydrateTo:
                      type: object
                      required: [targetBranch]
                      properties:
                        targetBranch: {type: string}
                syncPolicy:
                  type: object
                  properties:
                    automated:
                      type: object
                      properties:
                        enabled: {type: boolean}
                        prune: {type: boolean}
                        selfHeal: {type: boolean}
                        allowEmpty: {type: boolean}
                    syncOptions: {type: array, items: {type: string}}
                    retry: &retry
                      type: object
                      properties:
                        limit: {type: integer, format: int64}
                        refresh: {type: boolean}
                        backoff:
                          type: object
                          properties:
                            duration: {type: string}
                            maxDuration: {type: string}
                            factor: {type: integer, format: int64}
                    managedNamespaceMetadata: &namespaceMetadata
                      type: object
                      properties:
                        labels: {type: object, additionalProperties: {type: string}}
                        annotations: {type: object, additionalProperties: {type: string}}
                ignoreDifferences: &ignoreDifferences
                  type: array
                  items:
                    type: object
                    required: [kind]
                    properties:
                      group: {type: string}
                      kind: {type: string}
                      namespace: {type: string}
                      name: {type: string}
                      jsonPointers: {type: array, items: {type: string}}
                      jqPathExpressions: {type: array, items: {type: string}}
                      managedFieldsManagers: {type: array, items: {type: string}}
                revisionHistoryLimit: {type: integer, format: int64}
                info: *nameValuePairs
            operation: &operation
              type: object
              properties:
                initiatedBy: &initiator
                  type: object
                  properties:
                    username: {type: string}
                    automated: {type: boolean}
                info: *nameValuePairs
                retry: *retry
                sync:
                  type: object
                  properties:
                    revision: {type: string}
                    revisions: {type: array, items: {type: string}}
                    source: *source
                    sources:
                      type: array
                      items: *source
                    prune: {type: boolean}
                    dryRun: {type: boolean}
                    syncOptions: {type: array, items: {type: string}}
                    manifests: {type: array, items: {type: string}}
                    syncStrategy:
                      type: object
                      properties:
                        apply: &syncStrategy
                          type: object
                          properties:
                            force: {type: boolean}
                        hook: *syncStrategy
                    resources:
                      type: array
                      items:
                        type: object
                        required: [kind, name]
                        properties:
                          group: {type: string}
                          kind: {type: string}
                          namespace: {type: string}
                          name: {type: string}
                    autoHealAttemptsCount: {type: integer, format: int64}
            status:
              type: object
              properties:
                sync:
                  type: object
                  required: [status]
                  properties:
                    status: {type: string}
                    revision: {type: string}
                    revisions: {type: array, items: {type: string}}
                    comparedTo:
                      type: object
                      required: [destination]
                      properties:
                        destination: *destination
                        source: *source
                        sources:
                          type: array
                          items: *source
                        ignoreDifferences: *ignoreDifferences
                health: &health
                  type: object
                  properties:
                    status: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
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
                      hook: {type: boolean}
                      requiresPruning: {type: boolean}
                      requiresDeletionConfirmation: {type: boolean}
                      health: *health
                      syncWave: {type: integer, format: int64}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, message]
                    properties:
                      type: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                operationState:
                  type: object
                  required: [operation, phase, startedAt]
                  properties:
                    operation: *operation
                    phase: {type: string}
                    message: {type: string}
                    startedAt: {type: string, format: date-time}
                    finishedAt: {type: string, format: date-time}
                    retryCount: {type: integer, format: int64}
                    syncResult:
                      type: object
                      required: [revision]
                      properties:
                        revision: {type: string}
                        revisions: {type: array, items: {type: string}}
                        source: *source
                        sources:
                          type: array
                          items: *source
                        resources:
                          type: array
                          items:
                            type: object
                            required: [group, version, kind, namespace, name]
                            properties:
                              group: {type: string}
                              version: {type: string}
                              kind: {type: string}
                              namespace: {type: string}
                              name: {type: string}
                              status: {type: string}
                              message: {type: string}
                              hookType: {type: string}
                              hookPhase: {type: string}
                              syncPhase: {type: string}
                              images: {type: array, items: {type: string}}
                        managedNamespaceMetadata: *namespaceMetadata
                history:
                  type: array
                  items:
                    type: object
                    required: [id, deployedAt]
                    properties:
                      id: {type: integer, format: int64}
                      revision: {type: string}
                      revisions: {type: array, items: {type: string}}
                      source: *source
                      sources:
                        type: array
                        items: *source
                      deployStartedAt: {type: string, format: date-time}
                      deployedAt: {type: string, format: date-time}
                      initiatedBy: *initiator
                summary:
                  type: object
                  properties:
                    images: {type: array, items: {type: string}}
                    externalURLs: {type: array, items: {type: string}}
                    isAppOfApps: {type: boolean}
                reconciledAt: {type: string, format: date-time}
                observedAt: {type: string, format: date-time}
                sourceType: {type: string}
                resourceHealthSource: {type: string}
                controllerNamespace: {type: string}
                sourceTypes: {type: array, items: {type: string}}
