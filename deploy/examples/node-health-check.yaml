# Has NodeHealthCheck ask Picket first, and then cut the node's power. Apply it after the chart.
apiVersion: picket.dev/v1
kind: FailoverRemediationTemplate
metadata:
  name: picket
  # The one that the chart is installed in. Picket refuses a request from any other.
  namespace: picket-system
spec:
  template:
    spec: {}
---
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: workers
spec:
  selector:
    matchExpressions:
      - {key: node-role.kubernetes.io/worker, operator: Exists}
  minHealthy: 51%
  unhealthyConditions:
    - {type: Ready, status: "False", duration: 60s}
    - {type: Ready, status: Unknown, duration: 60s}
  escalatingRemediations:
    - order: 1
      timeout: 2m
      remediationTemplate:
        apiVersion: picket.dev/v1
        kind: FailoverRemediationTemplate
        name: picket
        namespace: picket-system
    # Your own template, with your machines' BMCs. Power fencing frees other drivers' volumes too.
    - order: 2
      timeout: 10m
      remediationTemplate:
        apiVersion: fence-agents-remediation.medik8s.io/v1alpha1
        kind: FenceAgentsRemediationTemplate
        name: power
        namespace: openshift-workload-availability
