apiVersion: v2
name: picket
description: Fences a lost node from Ceph, moves its pods, and lets it back in on proof
type: application
version: 0.1.0
appVersion: 0.1.0
# The CRDs use selectable fields and CEL's IP library.
kubeVersion: ">=1.31.0-0"
