# What Picket's pods need on OpenShift, and no more. Apply it before the chart or the kustomize base.
apiVersion: v1
kind: Namespace
metadata:
  name: picket-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
    security.openshift.io/scc.podSecurityLabelSync: "false"
  annotations:
    # A cluster's default selector would keep the agent off some nodes.
    openshift.io/node-selector: ""
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: picket-agent
allowHostNetwork: true
# On the host's network, a container's port is a host port.
allowHostPorts: true
allowHostDirVolumePlugin: true
allowHostPID: false
allowHostIPC: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
requiredDropCapabilities: [ALL]
seccompProfiles: [runtime/default]
volumes: [hostPath, projected]
runAsUser: {type: MustRunAs, uid: 0}
# container_t may read neither the kubelet's directories nor the host's processes.
seLinuxContext:
  type: MustRunAs
  seLinuxOptions: {type: spc_t, level: s0}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
users: [system:serviceaccount:picket-system:picket-agent]
---
# As restricted-v2, but for a fixed user.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: picket-fencer
allowHostNetwork: false
allowHostPorts: false
allowHostDirVolumePlugin: false
allowHostPID: false
allowHostIPC: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
requiredDropCapabilities: [ALL]
seccompProfiles: [runtime/default]
volumes: [projected]
runAsUser: {type: MustRunAs, uid: 65532}
seLinuxContext: {type: MustRunAs}
fsGroup: {type: MustRunAs}
supplementalGroups: {type: RunAsAny}
users: [system:serviceaccount:picket-system:picket-fencer]
