{{- $fencer := dict "root" . "component" "fencer" }}
{{- $affinity := deepCopy (.Values.fencer.affinity | default dict) }}
{{- $avoid := get $affinity "podAntiAffinity" | default dict }}
{{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "picket.selector" "fencer" | fromYaml)) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $_ := set $affinity "podAntiAffinity" (set $avoid $required (append (get $avoid $required | default list) $apart)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: picket-fencer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
spec:
  replicas: {{ .Values.fencer.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "picket.selector" "fencer" | nindent 6 }}
  template:
    metadata:
      {{- include "picket.podMetadata" $fencer | nindent 6 }}
    spec:
      {{- include "picket.placement" $fencer | nindent 6 }}
      affinity: {{ toJson $affinity }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "picket.selector" "fencer" | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
      containers:
        - {{- include "picket.container" $fencer | nindent 10 }}
          args:
            {{- include "picket.arguments" $fencer | nindent 12 }}
          env:
            {{- with include "picket.apiServer" $fencer }}{{ nindent 12 . }}{{ end }}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
{{- if gt (int .Values.fencer.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: picket-fencer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "picket.selector" "fencer" | nindent 6 }}
{{- end }}
