# Lets Prometheus discover Picket's pods. Name your Prometheus's service account at the end.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-prometheus
  namespace: picket-system
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-prometheus
  namespace: picket-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-prometheus}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: monitoring}
