# Bound to nobody. Where NodeHealthCheck is installed, its role takes these rules in by the label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-remediation
  labels:
    {{- include "picket.selector" "fencer" | nindent 4 }}
    rbac.ext-remediation/aggregate-to-ext-remediation: "true"
rules:
  - {apiGroups: [picket.dev], resources: [failoverremediationtemplates], verbs: [get, list, watch]}
  - {apiGroups: [picket.dev], resources: [failoverremediations], verbs: [get, list, watch, create, update, patch, delete]}
