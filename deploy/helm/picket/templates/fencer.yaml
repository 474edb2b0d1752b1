{{- $fencer := dict "root" . "component" "fencer" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: picket-fencer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "picket.selector" "fencer" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "picket.selector" "fencer" | nindent 8 }}
    spec:
      {{- include "picket.placement" $fencer | nindent 6 }}
      affinity: {{ .Values.fencer.affinity | default dict | toJson }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
      containers:
        - {{- include "picket.container" $fencer | nindent 10 }}
          args:
            - --port={{ .Values.fencer.port }}
            - --log-level={{ .Values.logLevel }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
