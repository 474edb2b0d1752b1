# Talos enforces the baseline Pod Security level, which refuses the agent. Apply this before the chart.
apiVersion: v1
kind: Namespace
metadata:
  name: picket-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
