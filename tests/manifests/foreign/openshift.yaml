# A stand-in for OpenShift's CRD, with the fields that Picket's manifests use.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: securitycontextconstraints.security.openshift.io
spec:
  group: security.openshift.io
  names: {kind: SecurityContextConstraints, plural: securitycontextconstraints}
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required:
            - allowHostDirVolumePlugin
            - allowHostIPC
            - allowHostNetwork
            - allowHostPID
            - allowHostPorts
            - allowPrivilegedContainer
            - readOnlyRootFilesystem
          properties:
            allowHostDirVolumePlugin: {type: boolean}
            allowHostIPC: {type: boolean}
            allowHostNetwork: {type: boolean}
            allowHostPID: {type: boolean}
            allowHostPorts: {type: boolean}
            allowPrivilegeEscalation: {type: boolean}
            allowPrivilegedContainer: {type: boolean}
            readOnlyRootFilesystem: {type: boolean}
            requiredDropCapabilities: &strings {type: array, items: {type: string}}
            seccompProfiles: *strings
            users: *strings
            volumes: *strings
            fsGroup: &groups
              type: object
              properties:
                type: {type: string, enum: [MustRunAs, RunAsAny]}
            supplementalGroups: *groups
            runAsUser:
              type: object
              properties:
                type: {type: string, enum: [MustRunAs, MustRunAsNonRoot, MustRunAsRange, RunAsAny]}
                uid: {type: integer}
            seLinuxContext:
              type: object
              properties:
                type: {type: string, enum: [MustRunAs, RunAsAny]}
                seLinuxOptions:
                  type: object
                  properties:
                    type: {type: string}
                    level: {type: string}
