# The chart with no values. An overlay may set the image and patch the pods, but not `namespace:`:
# one Role belongs in kube-node-lease.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - picket.yaml
