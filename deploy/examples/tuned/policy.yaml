# Picket's part of the tuned profile, in place of the example's policy.
# docs/hyperconverged.md says what it risks.
apiVersion: picket.dev/v1
kind: FailoverPolicy
metadata:
  name: default
spec:
  mode: Enforce
  triggers:
    silence: 2s
