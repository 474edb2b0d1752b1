# An overlay that names your image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # From your own repository: https://git.example/picket.git//deploy/kustomize?ref=v0.1.0
  - ../../kustomize
images:
  - name: picket
    newName: registry.example/picket
