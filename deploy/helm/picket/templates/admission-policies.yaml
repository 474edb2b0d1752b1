{{- if not .Values.agent.privileged }}
# Warns whoever applies a FailoverPolicy that these agents cannot carry out. It refuses nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: picket-unprivileged-agent
  labels: {{- include "picket.selector" "agent" | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [picket.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [failoverpolicies]
  validations:
    - expression: object.spec.?rejoin.?cleanup.orValue('Wait') == 'Wait'
      message: rejoin.cleanup needs a privileged agent; set the Helm value agent.privileged to true
    - expression: "!object.spec.?rejoin.?stopOldPods.orValue(false)"
      message: rejoin.stopOldPods needs a privileged agent; set the Helm value agent.privileged to true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: picket-unprivileged-agent
  labels: {{- include "picket.selector" "agent" | nindent 4 }}
spec:
  policyName: picket-unprivileged-agent
  validationActions: [Warn]
{{- end }}
