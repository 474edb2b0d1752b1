{{ include "picket.account" (dict "root" . "component" "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-agent
  labels: {{- include "picket.selector" "agent" | nindent 4 }}
rules:
  - {apiGroups: [picket.dev], resources: [nodehealths], verbs: [get, list, watch]}
  - {apiGroups: [picket.dev], resources: [nodehealths/status], verbs: [patch]}
---
{{- $rules := list (dict "apiGroups" (list "nfd.k8s-sigs.io") "resources" (list "nodefeatures") "verbs" (list "create" "patch")) }}
{{ include "picket.role" (dict "root" . "component" "agent" "namespace" .Release.Namespace "rules" $rules) }}
