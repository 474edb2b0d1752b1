{{- define "picket.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Takes a component's name. */}}
{{- define "picket.selector" -}}
app.kubernetes.io/name: picket
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The parts of a pod's spec that both daemons set alike. Takes the root and a component's name. */}}
{{- define "picket.placement" -}}
{{- $values := get .root.Values .component -}}
serviceAccountName: picket-{{ .component }}
priorityClassName: {{ $values.priorityClassName | quote }}
nodeSelector: {{ $values.nodeSelector | default dict | toJson }}
tolerations: {{ $values.tolerations | default list | toJson }}
imagePullSecrets: {{ .root.Values.imagePullSecrets | default list | toJson }}
enableServiceLinks: false
{{- end }}

{{/* The same for a container. */}}
{{- define "picket.container" -}}
{{- $values := get .root.Values .component -}}
name: {{ .component }}
image: {{ include "picket.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
command: [/picket-{{ .component }}]
ports:
  - name: metrics
    containerPort: {{ $values.port }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
resources: {{ $values.resources | default dict | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  {{- if $values.privileged }}
  privileged: true
  {{- else }}
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
  {{- end }}
{{- end }}

{{/* A service account, bound to the ClusterRole of the same name. */}}
{{- define "picket.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: picket-{{ .component }}
  namespace: {{ .root.Release.Namespace }}
  labels: {{- include "picket.selector" .component | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-{{ .component }}
  labels: {{- include "picket.selector" .component | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-{{ .component }}}
subjects:
  - {kind: ServiceAccount, name: picket-{{ .component }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{/* Gives a component's service account these rules in one namespace. */}}
{{- define "picket.role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-{{ .component }}
  namespace: {{ .namespace }}
  labels: {{- include "picket.selector" .component | nindent 4 }}
rules: {{ toJson .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-{{ .component }}
  namespace: {{ .namespace }}
  labels: {{- include "picket.selector" .component | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-{{ .component }}}
subjects:
  - {kind: ServiceAccount, name: picket-{{ .component }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
