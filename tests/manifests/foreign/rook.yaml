# A stand-in for Rook's CRD, with the fields that Picket's manifests use.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cephclients.ceph.rook.io
spec:
  group: ceph.rook.io
  names: {kind: CephClient, plural: cephclients}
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
              required: [caps]
              properties:
                caps: {type: object, additionalProperties: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cephclusters.ceph.rook.io
spec:
  group: ceph.rook.io
  names: {kind: CephCluster, plural: cephclusters}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                cephConfig:
                  type: object
                  additionalProperties: {type: object, additionalProperties: {type: string}}
                placement:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      tolerations:
                        type: array
                        items:
                          type: object
                          properties: {key: {type: string}, operator: {type: string}}
