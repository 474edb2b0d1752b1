# Two steps, because the CRDs have to exist before the objects of their kinds.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: picket-release
  namespace: flux-system
spec:
  interval: 1h
  sourceRef:
    kind: GitRepository
    name: flux-system
  # A folder with your copy of release/picket.yaml.
  path: ./picket/release
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: picket-configuration
  namespace: flux-system
spec:
  interval: 1h
  retryInterval: 1m
  timeout: 5m
  dependsOn:
    - name: picket-release
  sourceRef:
    kind: GitRepository
    name: flux-system
  # A folder with your copy of an example such as rook.yaml.
  path: ./picket/configuration
  prune: true
  wait: true
  # Flux 2.5 or later. Without these, an object that has no status yet counts as healthy.
  healthCheckExprs:
    - apiVersion: picket.dev/v1
      kind: CephBackend
      current: status.observedGeneration == metadata.generation && status.ready
    - apiVersion: picket.dev/v1
      kind: FailoverPolicy
      current: status.observedGeneration == metadata.generation && status.ready
