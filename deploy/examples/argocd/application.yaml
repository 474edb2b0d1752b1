# The chart, and your CephBackend and FailoverPolicy. As the CRDs are in the same sync, Argo CD
# creates them first, and waits until they are established.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: picket
  namespace: argocd
spec:
  project: default
  destination:
    name: in-cluster
    namespace: picket-system
  sources:
    - repoURL: https://git.example/picket.git
      targetRevision: v0.1.0
      path: deploy/helm/picket
      helm:
        valuesObject:
          image:
            repository: registry.example/picket
    # A folder with your copy of an example such as rook.yaml.
    - repoURL: https://git.example/cluster.git
      targetRevision: main
      path: picket
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
      - ServerSideApply=true
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: privileged
    retry:
      limit: 5
