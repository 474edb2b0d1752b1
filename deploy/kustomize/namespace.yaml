apiVersion: v1
kind: Namespace
metadata:
  name: picket-system
  labels:
    # The agent uses the host's network and host paths.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
