# A stand-in for Argo CD's CRD, with the fields that Picket's manifests use.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: applications.argoproj.io
spec:
  group: argoproj.io
  names: {kind: Application, plural: applications}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [destination, project]
              properties:
                project: {type: string}
                destination:
                  type: object
                  properties:
                    name: {type: string}
                    namespace: {type: string}
                sources:
                  type: array
                  items:
                    type: object
                    required: [repoURL]
                    properties:
                      repoURL: {type: string}
                      targetRevision: {type: string}
                      path: {type: string}
                      helm:
                        type: object
                        properties:
                          valuesObject: {type: object, x-kubernetes-preserve-unknown-fields: true}
                syncPolicy:
                  type: object
                  properties:
                    automated:
                      type: object
                      properties:
                        prune: {type: boolean}
                        selfHeal: {type: boolean}
                    syncOptions: {type: array, items: {type: string}}
                    managedNamespaceMetadata:
                      type: object
                      properties:
                        labels: {type: object, additionalProperties: {type: string}}
                    retry:
                      type: object
                      properties:
                        limit: {type: integer}
