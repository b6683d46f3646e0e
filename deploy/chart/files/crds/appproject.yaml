# It keeps the fields that Argo CD 3.6's AppProject keeps, and no others, so that what works with one CRD
# works with the other.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appprojects.argoproj.io
spec:
  group: argoproj.io
  scope: Namespaced
  names:
    kind: AppProject
    singular: appproject
    plural: appprojects
    shortNames: [appproj, appprojs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Description, type: string, jsonPath: .spec.description}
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
              properties:
                description: {type: string, maxLength: 255}
                sourceRepos: {type: array, items: {type: string}}
                sourceNamespaces: {type: array, items: {type: string}}
                destinations:
                  type: array
                  items:
                    type: object
                    properties:
                      server: {type: string}
                      name: {type: string}
                      namespace: {type: string}
                destinationServiceAccounts:
                  type: array
                  items:
                    type: object
                    required: [server, defaultServiceAccount]
                    properties:
                      server: {type: string}
                      namespace: {type: string}
                      defaultServiceAccount: {type: string}
                permitOnlyProjectScopedClusters: {type: boolean}
                clusterResourceWhitelist: &clusterResources
                  type: array
                  items:
                    type: object
                    required: [group, kind]
                    properties:
                      group: {type: string}
                      kind: {type: string}
                      name: {type: string}
                clusterResourceBlacklist: *clusterResources
                namespaceResourceWhitelist: &namespaceResources
                  type: array
                  items:
                    type: object
                    required: [group, kind]
                    properties:
                      group: {type: string}
                      kind: {type: string}
                namespaceResourceBlacklist: *namespaceResources
                syncWindows:
                  type: array
                  items:
                    type: object
                    properties:
                      kind: {type: string}
                      schedule: {type: string}
                      duration: {type: string}
                      timeZone: {type: string}
                      description: {type: string}
                      applications: {type: array, items: {type: string}}
                      namespaces: {type: array, items: {type: string}}
                      clusters: {type: array, items: {type: string}}
                      andOperator: {type: boolean}
                      manualSync: {type: boolean}
                      syncOverrun: {type: boolean}
                orphanedResources:
                  type: object
                  properties:
                    warn: {type: boolean}
                    ignore:
                      type: array
                      items:
                        type: object
                        properties:
                          group: {type: string}
                          kind: {type: string}
                          name: {type: string}
                signatureKeys:
                  type: array
                  items:
                    type: object
                    required: [keyID]
                    properties:
                      keyID: {type: string}
                sourceIntegrity:
                  type: object
                  required: [git]
                  properties:
                    git:
                      type: object
                      required: [policies]
                      properties:
                        policies:
                          type: array
                          items:
                            type: object
                            required: [repos, gpg]
                            properties:
                              repos:
                                type: array
                                items:
                                  type: object
                                  required: [url]
                                  properties:
                                    url: {type: string}
                              gpg:
                                type: object
                                required: [mode, keys]
                                properties:
                                  mode: {type: string}
                                  keys: {type: array, items: {type: string}}
                roles:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      description: {type: string}
                      policies: {type: array, items: {type: string}}
                      groups: {type: array, items: {type: string}}
                      jwtTokens: &jwtTokens
                        type: array
                        items:
                          type: object
                          required: [iat]
                          properties:
                            id: {type: string}
                            iat: {type: integer, format: int64}
                            exp: {type: integer, format: int64}
            status:
              type: object
              properties:
                jwtTokensByRole:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      items: *jwtTokens
