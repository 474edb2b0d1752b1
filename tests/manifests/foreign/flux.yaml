# A stand-in for Flux's CRDs, with the fields that Picket's manifests use.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gitrepositories.source.toolkit.fluxcd.io
spec:
  group: source.toolkit.fluxcd.io
  names: {kind: GitRepository, plural: gitrepositories}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [interval, url]
              properties:
                interval: {type: string, pattern: "^([0-9]+(ms|s|m|h))+$"}
                url: {type: string, pattern: "^(https?|ssh)://"}
                ref:
                  type: object
                  properties:
                    tag: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: helmreleases.helm.toolkit.fluxcd.io
spec:
  group: helm.toolkit.fluxcd.io
  names: {kind: HelmRelease, plural: helmreleases}
  scope: Namespaced
  versions:
    - name: v2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [interval, chart]
              properties:
                interval: {type: string, pattern: "^([0-9]+(ms|s|m|h))+$"}
                chart:
                  type: object
                  required: [spec]
                  properties:
                    spec:
                      type: object
                      required: [chart, sourceRef]
                      properties:
                        chart: {type: string}
                        reconcileStrategy: {type: string, enum: [ChartVersion, Revision]}
                        sourceRef:
                          type: object
                          required: [kind, name]
                          properties:
                            kind: {type: string, enum: [GitRepository, Bucket]}
                            name: {type: string}
                install: &action
                  type: object
                  properties:
                    disableWait: {type: boolean}
                upgrade: *action
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kustomizations.kustomize.toolkit.fluxcd.io
spec:
  group: kustomize.toolkit.fluxcd.io
  names: {kind: Kustomization, plural: kustomizations}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [interval, prune, sourceRef]
              properties:
                interval: &duration {type: string, pattern: "^([0-9]+(ms|s|m|h))+$"}
                retryInterval: *duration
                timeout: *duration
                path: {type: string}
                prune: {type: boolean}
                wait: {type: boolean}
                sourceRef:
                  type: object
                  required: [kind, name]
                  properties:
                    kind: {type: string, enum: [GitRepository, Bucket]}
                    name: {type: string}
                dependsOn:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                healthCheckExprs:
                  type: array
                  items:
                    type: object
                    required: [apiVersion, kind, current]
                    properties:
                      apiVersion: {type: string}
                      kind: {type: string}
                      current: {type: string}
