apiVersion: v1
kind: Namespace
metadata:
  name: picket-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: picket
  namespace: picket-system
spec:
  interval: 1h
  url: https://git.example/picket.git
  ref:
    tag: v0.1.0
---
# The CRDs are among the chart's templates, so they are upgraded with no `crds` policy.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: picket
  namespace: picket-system
spec:
  interval: 1h
  chart:
    spec:
      chart: deploy/helm/picket
      reconcileStrategy: Revision
      sourceRef:
        kind: GitRepository
        name: picket
  # While a node is down its agent is not ready, and Helm would wait for it until the release failed.
  install:
    disableWait: true
  upgrade:
    disableWait: true
  values:
    image:
      repository: registry.example/picket
