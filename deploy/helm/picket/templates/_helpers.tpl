{{/* Any value may be absent: `helm upgrade --reuse-values` knows only those of the older chart. */}}

{{- define "picket.image" -}}
{{- $tag := .Values.image.tag -}}
{{/* YAML has made a number of it by now, and nothing tells 1.10 from 1.1, or 2.0 from 2. */ -}}
{{- if and $tag (kindIs "float64" $tag) (or (ne (floor $tag) $tag) (lt $tag 100.0)) -}}
{{- fail (printf "image.tag was read as the number %v, which loses any zeros after a dot; put it in quotes" $tag) -}}
{{- end -}}
{{/* As JSON, a tag such as 20300131 is not written with an exponent. */ -}}
{{- $tag = empty $tag | ternary "" (kindIs "string" $tag | ternary $tag (toJson $tag)) -}}
{{- $repository := trim .Values.image.repository -}}
{{- $own := regexFind "(:[^:/@]+)?(@[^/]+)?$" $repository -}}
{{- if and $own (or (and $tag (ne $own (print ":" $tag))) (and .Values.image.digest (contains "@" $own))) -}}
{{- fail (printf "image.repository ends in %s, and image.tag or image.digest is set too; give it once" $own) -}}
{{- end -}}
{{ $repository }}{{ if not $own }}:{{ $tag | default .Chart.AppVersion }}{{ end }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Takes a component's name. */}}
{{- define "picket.selector" -}}
app.kubernetes.io/name: picket
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* A pod's metadata. Takes the root and a component's name. The selector's labels always win. */}}
{{- define "picket.podMetadata" -}}
{{- $values := get .root.Values .component -}}
labels:
  {{- include "picket.selector" .component | nindent 2 }}
  {{- range $key, $value := omit ($values.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/component" }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
{{- with $values.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The arguments that both daemons take. */}}
{{- define "picket.arguments" -}}
- --port={{ (get .root.Values .component).port }}
- --log-level={{ list .root.Values.logLevel | join "" | default "info" }}
{{- if eq (toString .root.Values.logFormat) "json" }}
- --log-format=json
{{- end }}
{{- end }}

{{/* The variables that take the place of the kubelet's, if the API server's address is set. */}}
{{- define "picket.apiServer" -}}
{{- $own := (get .root.Values .component).apiServer | default dict -}}
{{- $server := empty $own.host | ternary (.root.Values.apiServer | default dict) $own -}}
{{- if $server.host -}}
- {name: KUBERNETES_SERVICE_HOST, value: {{ trimAll "[]" $server.host | quote }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ $server.port | default 6443 | quote }}}
{{- end }}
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

{{/* Takes a quantity of memory. Any that is not in whole bytes or a usual unit counts as 0. */}}
{{- define "picket.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{ mulf (trimSuffix $unit (toString .) | float64) (get $units $unit | default 0) | int64 }}
{{- end }}

{{/* Helm merges the default limit with a larger request, and the API server would refuse the pair. */}}
{{- define "picket.resources" -}}
{{- $resources := deepCopy . -}}
{{- $request := include "picket.bytes" (.requests | default dict).memory | int64 -}}
{{- $limit := include "picket.bytes" (.limits | default dict).memory | int64 -}}
{{- if and $limit (gt $request $limit) }}{{ $_ := unset $resources.limits "memory" }}{{ end -}}
{{ toJson $resources }}
{{- end }}

{{/* The parts of a container that both daemons set alike. Takes the root and a component's name. */}}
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
resources: {{ include "picket.resources" ($values.resources | default dict) }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  {{- if and $values.privileged (eq .component "agent") }}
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
