{{ include "picket.account" (dict "root" . "component" "fencer") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-fencer
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
rules:
  - {apiGroups: [picket.dev], resources: [cephbackends, failoverpolicies], verbs: [list, watch]}
  - {apiGroups: [picket.dev], resources: [nodehealths], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [picket.dev], resources: [failovers], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [picket.dev], resources: [failoverremediations], verbs: [get, list, watch]}
  - {apiGroups: [picket.dev], resources: [cephbackends/status, failoverpolicies/status, failovers/status, failoverremediations/status], verbs: [update]}
  - {apiGroups: [picket.dev], resources: [nodehealths/status], verbs: [patch]}
  - {apiGroups: [csiaddons.openshift.io], resources: [networkfences], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [csiaddons.openshift.io], resources: [networkfenceclasses], verbs: [list, watch]}
  - {apiGroups: [csiaddons.openshift.io], resources: [csiaddonsnodes], verbs: [list]}
  # The Leases of csi-addons and of the attacher, whose names and namespaces the chart cannot know.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, patch, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [ceph-csi-config, rook-ceph-csi-config], verbs: [list, watch]}
  {{- with .Values.fencer.configMaps }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  # To say why a moved pod's replacement cannot attach or mount a volume.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [nodefeatures.nfd.k8s-sigs.io], verbs: [list, watch]}
  # To say so when they are missing, or older than the fencer.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [cephbackends.picket.dev, failoverpolicies.picket.dev, nodehealths.picket.dev, failovers.picket.dev]
    verbs: [get]
---
{{- $leases := list (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "list" "watch")) }}
{{ include "picket.role" (dict "root" . "component" "fencer" "namespace" "kube-node-lease" "rules" $leases) }}
---
{{- $agents := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "watch") }}
{{- $election := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "create" "update") }}
{{ include "picket.role" (dict "root" . "component" "fencer" "namespace" .Release.Namespace "rules" (list $agents $election)) }}
