{{- /* `helm upgrade --reuse-values` from an older chart brings none of these values, nor their defaults. */}}
{{- $values := .Values.monitoring | default dict }}
{{- $monitor := $values.podMonitor | default dict }}
{{- $rule := $values.prometheusRule | default dict }}
{{- $dashboard := $values.dashboard | default dict }}
{{- $name := dict "app.kubernetes.io/name" "picket" }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: picket
  namespace: {{ .Release.Namespace }}
  labels: {{ merge dict ($monitor.labels | default dict) $name | toJson }}
spec:
  selector:
    matchLabels: {{ toJson $name }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [agent, fencer]}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitor.interval | default "30s" | quote }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: picket-$1
        # Only agents get `node`. The fencer's metrics have their own: the node that they are about.
        - action: replace
          sourceLabels: [job, __meta_kubernetes_pod_node_name]
          regex: picket-agent;(.+)
          targetLabel: node
{{- end }}
{{- if $rule.enabled }}
{{- $docs := $rule.docsUrl | default "docs" | trimSuffix "/" }}
{{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $alerts.groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (print $docs (trimPrefix "docs" .annotations.runbook_url)) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: picket
  namespace: {{ .Release.Namespace }}
  labels: {{ merge dict ($rule.labels | default dict) $name | toJson }}
spec: {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: picket-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge dict ($dashboard.labels | default (dict "grafana_dashboard" "1")) $name | toJson }}
data:
  picket.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
