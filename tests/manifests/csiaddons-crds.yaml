# As much of csi-addons' resources as Picket and the stand-ins rely on.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networkfences.csiaddons.openshift.io
spec:
  group: csiaddons.openshift.io
  scope: Cluster
  names: {kind: NetworkFence, plural: networkfences}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Cidrs, type: string, jsonPath: .spec.cidrs}
        - {name: FenceState, type: string, jsonPath: .spec.fenceState}
        - {name: Result, type: string, jsonPath: .status.result}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [driver, secret, cidrs, fenceState]
              properties:
                cidrs: {type: array, items: {type: string}}
                fenceState: {type: string, enum: [Fenced, Unfenced], default: Fenced}
                driver:
                  type: string
                  x-kubernetes-validations: [{rule: self == oldSelf}]
                parameters:
                  type: object
                  additionalProperties: {type: string}
                  x-kubernetes-validations: [{rule: self == oldSelf}]
                secret:
                  type: object
                  properties: {name: {type: string}, namespace: {type: string}}
                  x-kubernetes-validations: [{rule: self == oldSelf}]
            status:
              type: object
              properties: {result: {type: string}, message: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: csiaddonsnodes.csiaddons.openshift.io
spec:
  group: csiaddons.openshift.io
  scope: Namespaced
  names: {kind: CSIAddonsNode, plural: csiaddonsnodes}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [driver]
              properties:
                driver:
                  type: object
                  required: [name, endpoint, nodeID]
                  properties: {name: {type: string}, endpoint: {type: string}, nodeID: {type: string}}
            status:
              type: object
              properties: {state: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networkfenceclasses.csiaddons.openshift.io
spec:
  group: csiaddons.openshift.io
  scope: Cluster
  names: {kind: NetworkFenceClass, plural: networkfenceclasses}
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
              required: [provisioner]
              properties:
                provisioner: {type: string}
                parameters: {type: object, additionalProperties: {type: string}}
