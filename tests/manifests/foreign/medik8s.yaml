# A stand-in for NodeHealthCheck's CRD, with the fields that Picket's manifests use.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodehealthchecks.remediation.medik8s.io
spec:
  group: remediation.medik8s.io
  names: {kind: NodeHealthCheck, plural: nodehealthchecks}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                selector: {type: object, x-kubernetes-preserve-unknown-fields: true}
                minHealthy: {x-kubernetes-int-or-string: true}
                unhealthyConditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, duration]
                    properties: {type: {type: string}, status: {type: string}, duration: {type: string}}
                escalatingRemediations:
                  type: array
                  items:
                    type: object
                    required: [order, timeout, remediationTemplate]
                    properties:
                      order: {type: integer}
                      timeout: {type: string}
                      remediationTemplate: {type: object, additionalProperties: {type: string}}
