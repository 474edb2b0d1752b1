# Generated from the chart by `make kustomize`. Do not edit.
---
# Source: picket/templates/fencer.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: picket-fencer
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: picket
      app.kubernetes.io/component: fencer

---
# Source: picket/templates/agent-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: picket-agent
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
---
# Source: picket/templates/fencer-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: picket-fencer
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
---
# Source: picket/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: cephbackends.picket.dev
spec:
  group: picket.dev
  names:
    categories:
    - picket
    kind: CephBackend
    plural: cephbackends
    singular: cephbackend
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drilled")].reason
      name: Drill
      type: string
    - jsonPath: .status.fenceVia.driver
      name: Driver
      type: string
    - jsonPath: .status.monitors
      name: Monitors
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.checkedAt
      name: Checked
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A Ceph cluster that Picket can fence nodes from.
        properties:
          spec:
            description: One Ceph cluster. Whatever is left out is discovered and shown in the status.
            properties:
              clusterID:
                description: The `clusterID` parameter of the StorageClasses that use this cluster.
                maxLength: 253
                minLength: 1
                type: string
              configMap:
                description: |-
                  The name of ceph-csi's ConfigMap in that namespace. It has to be among the Helm value
                  `fencer.configMaps`. Default: `ceph-csi-config`, or else `rook-ceph-csi-config`.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              drillEvery:
                description: |-
                  How often to fence and unfence an unused address, besides after each change of this object.
                  From 1m to 90d. Never turns all drills off. Default: 24h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1m to 90d, such as 12h or 7d, or Never
                  rule: >-
                    self == 'Never' || (self.matches('^(([1-9]|[1-8][0-9]|90)d|([1-9]|1[0-2])w)$')
                    || (self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$') &&
                    duration(self) >= duration('1m') && duration(self) <= duration('2160h')))
              drivers:
                description: "The CSI drivers that serve it. Default: those of its StorageClasses and volumes."
                items:
                  maxLength: 63
                  pattern: ^(.+\.)?(rbd|cephfs)\.csi\.ceph\.com$
                  type: string
                maxItems: 8
                minItems: 1
                nullable: true
                type: array
              fenceSecret:
                description: |-
                  The Secret that csi-addons fences with. Default: a StorageClass's provisioner secret, RBD's
                  if there is one.
                nullable: true
                properties:
                  name:
                    description: The name of the Secret.
                    maxLength: 253
                    minLength: 1
                    type: string
                  namespace:
                    description: The namespace of the Secret.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                - namespace
                type: object
              markLostDaemons:
                description: |-
                  Once a silent node is fenced, mark its OSDs down and fail its MDS, so that no client waits
                  for Ceph to notice. It needs monitorSecret, with the caps of the Rook example. Default: false.
                nullable: true
                type: boolean
              monitorSecret:
                description: |-
                  A Secret with `userID` and `userKey`, or `adminID` and `adminKey`, of a Ceph user that may
                  edit the blocklist. With it the fencer fences at the monitors, and reads its fences back.
                  The fencer needs a Role that lets it get this Secret.
                nullable: true
                properties:
                  name:
                    description: The name of the Secret.
                    maxLength: 253
                    minLength: 1
                    type: string
                  namespace:
                    description: The namespace of the Secret.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                - namespace
                type: object
              monitors:
                description: |-
                  Each as Ceph's `mon_host` takes it, such as `10.0.0.1:6789` or
                  `[v2:10.0.0.1:3300,v1:10.0.0.1:6789]`. Default: those in ceph-csi's ConfigMap.
                items:
                  maxLength: 300
                  minLength: 1
                  type: string
                maxItems: 32
                minItems: 1
                nullable: true
                type: array
              namespace:
                description: The namespace in which ceph-csi runs.
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                type: string
              network:
                description: |-
                  What each node's path to the monitors should be. The agents report one that is not.
                  Only what is set is checked.
                nullable: true
                properties:
                  bondMembers:
                    description: How many working members the bond on the path has.
                    format: int64
                    maximum: 32.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  cidr:
                    description: The network that the node's address towards the monitors is in.
                    maxLength: 49
                    type: string
                    x-kubernetes-validations:
                    - message: must be a network such as 10.0.250.0/24
                      rule: isCIDR(self)
                  mtu:
                    description: The MTU of that path.
                    format: int64
                    maximum: 65535.0
                    minimum: 576.0
                    nullable: true
                    type: integer
                  vlanID:
                    description: The VLAN that the path to the monitors is on.
                    format: int64
                    maximum: 4094.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              networkFenceClassName:
                description: |-
                  Instead of fenceSecret, a NetworkFenceClass from which to take the driver, clusterID and
                  secret to fence with.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              nodeSelector:
                description: "The nodes that use this cluster. Default: all."
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values
                        rule: has(self.values) || self.operator == 'Exists' || self.operator == 'DoesNotExist'
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there, with these values.
                    type: object
                type: object
              siblingClusterIDs:
                description: "Other clusterIDs of the same cluster. Default: those that share a monitor with it."
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 256
                nullable: true
                type: array
            required:
            - clusterID
            - namespace
            type: object
            x-kubernetes-validations:
            - message: set fenceSecret or networkFenceClassName, not both
              rule: "!has(self.fenceSecret) || !has(self.networkFenceClassName)"
            - message: >-
                monitorSecret's name and namespace may have only lower-case letters, digits,
                '-' and '.'
              rule: "!has(self.monitorSecret) || (self.monitorSecret.name + self.monitorSecret.__namespace__).matches('^[-.a-z0-9]+$')"
            - message: markLostDaemons needs monitorSecret
              rule: "!has(self.markLostDaemons) || !self.markLostDaemons || has(self.monitorSecret)"
          status:
            nullable: true
            properties:
              checkedAt:
                description: When a fencer last confirmed this status. It does so every minute.
                format: date-time
                nullable: true
                type: string
              clusterIDs:
                description: The clusterID of the spec, and its siblings.
                items:
                  type: string
                type: array
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              drill:
                description: >-
                  The last drill through csi-addons that passed. The condition `Drilled` tells of
                  the latest.
                nullable: true
                properties:
                  cidr:
                    description: The range that it fenced and unfenced.
                    type: string
                  fenceUID:
                    description: Of its NetworkFence.
                    type: string
                  generation:
                    description: The generation of the CephBackend that it tried.
                    format: int64
                    type: integer
                  passedAt:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                  via:
                    description: What a `NetworkFence` needs in order to reach one Ceph cluster.
                    properties:
                      clusterID:
                        type: string
                      driver:
                        type: string
                      secret:
                        description: Names a Secret.
                        properties:
                          name:
                            description: The name of the Secret.
                            maxLength: 253
                            minLength: 1
                            type: string
                          namespace:
                            description: The namespace of the Secret.
                            maxLength: 63
                            minLength: 1
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                    required:
                    - clusterID
                    - driver
                    - secret
                    type: object
                required:
                - cidr
                - fenceUID
                - generation
                - passedAt
                - via
                type: object
              drivers:
                items:
                  type: string
                type: array
              fenceVia:
                description: What a `NetworkFence` needs in order to reach one Ceph cluster.
                nullable: true
                properties:
                  clusterID:
                    type: string
                  driver:
                    type: string
                  secret:
                    description: Names a Secret.
                    properties:
                      name:
                        description: The name of the Secret.
                        maxLength: 253
                        minLength: 1
                        type: string
                      namespace:
                        description: The namespace of the Secret.
                        maxLength: 63
                        minLength: 1
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                required:
                - clusterID
                - driver
                - secret
                type: object
              fsid:
                description: >-
                  Of the Ceph cluster that answered the first connection with
                  `spec.monitorSecret`.
                nullable: true
                type: string
              monitorDrill:
                description: The last drill at the monitors that passed.
                nullable: true
                properties:
                  cidr:
                    description: The range that it fenced and unfenced.
                    type: string
                  generation:
                    description: The generation of the CephBackend that it tried.
                    format: int64
                    type: integer
                  passedAt:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                required:
                - cidr
                - generation
                - passedAt
                type: object
              monitors:
                items:
                  type: string
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              ready:
                default: false
                description: >-
                  Whether Picket knows all that it needs to fence on this cluster, and it selects
                  a node.
                type: boolean
            type: object
        required:
        - spec
        title: CephBackend
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: picket/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: failoverpolicies.picket.dev
spec:
  group: picket.dev
  names:
    categories:
    - picket
    kind: FailoverPolicy
    plural: failoverpolicies
    singular: failoverpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.fenceableNodes
      name: Fenceable
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.protectedNodes
      name: Protected
      type: integer
    - jsonPath: .status.checkedAt
      name: Checked
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Says which nodes Picket fails over, and when.
        properties:
          spec:
            description: Which nodes are failed over, and when.
            properties:
              healVolumes:
                description: |-
                  Evicts the pods of a Ceph volume that only a new mount can mend: one that Ceph has evicted,
                  that went read-only, or whose FUSE daemon died. Only in `Enforce`. Default: false.
                type: boolean
              limits:
                description: What holds automatic failovers back.
                nullable: true
                properties:
                  maxFenced:
                    description: |-
                      How many of its nodes may be fenced at once: a number, or a percentage, which is rounded up.
                      Default: a third.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 1, or a percentage from 1% to 100%
                      rule: "type(self) == int ? self >= 1 && self <= 100000 : self.matches('^(([1-9][0-9]?|100)%|[1-9][0-9]{0,4})$')"
                  stormWait:
                    description: "How long to wait first when more than two nodes are lost together. Default: 4m."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 24h, such as 45s or 1m30s
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self)
                        >= duration('0s') && duration(self) <= duration('24h')
                type: object
              mode:
                description: |-
                  `Enforce` fences and moves. `Observe` only records what would be done, for a manual Failover
                  too.
                enum:
                - Enforce
                - Observe
                type: string
              nodeSelector:
                description: "The nodes that it applies to. Default: all."
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values
                        rule: has(self.values) || self.operator == 'Exists' || self.operator == 'DoesNotExist'
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there, with these values.
                    type: object
                type: object
              pausedUntil:
                description: No automatic failover starts before this time. Fenced nodes still rejoin.
                format: date-time
                nullable: true
                type: string
              priority:
                description: |-
                  Of two policies that select one node, the one with the higher priority applies, or else the
                  first by name. Default: 0.
                format: int32
                maximum: 1000000.0
                minimum: -1000000.0
                nullable: true
                type: integer
              rejoin:
                description: How a fenced node is let back in.
                nullable: true
                properties:
                  cleanup:
                    description: |-
                      What to do about old Ceph clients on a node that has returned. All but Wait need a
                      privileged agent. Default: Wait.
                    enum:
                    - Wait
                    - Unmount
                    - Reboot
                    - UnmountThenReboot
                    - null
                    nullable: true
                    type: string
                  rebootAfter:
                    description: "With UnmountThenReboot: how long unmounting may fail before the node is rebooted. Default: 3m."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 10s to 24h, such as 45s or 1m30s
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self)
                        >= duration('10s') && duration(self) <= duration('24h')
                  settleFor:
                    description: "How long the proof that no old Ceph client is left must hold. Default: 30s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 24h, such as 45s or 1m30s
                      rule: >-
                        self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self)
                        >= duration('1s') && duration(self) <= duration('24h')
                  stopOldPods:
                    description: |-
                      Whether the agent kills the pods whose volume Ceph has blocklisted, even while it cannot
                      reach the API server. It needs a privileged agent. Only in `Enforce`. Default: false.
                    type: boolean
                type: object
              taintWhenCephUnreachable:
                description: |-
                  Keeps new pods off a node that reaches no monitor while most others do. Only in `Enforce`.
                  Default: false.
                type: boolean
              triggers:
                description: When a node counts as lost.
                nullable: true
                properties:
                  kubeletSilence:
                    description: "How long Ready must be Unknown while the host is alive, or Never. Default: 4m."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 10s to 24h, such as 45s or 1m30s, or Never
                      rule: >-
                        self == 'Never' ||
                        (self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self) >= duration('10s') && duration(self) <= duration('24h'))
                  nodeDeleted:
                    description: "Whether to fence a node whose Node is deleted while it has movable pods. Default: true."
                    nullable: true
                    type: boolean
                  outOfService:
                    description: "Whether to fence a node that someone taints out-of-service. Default: true."
                    nullable: true
                    type: boolean
                  silence:
                    description: "How long most of a node's witnesses must fail to reach it, or Never. Default: 10s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 2s to 24h, such as 45s or 1m30s, or Never
                      rule: >-
                        self == 'Never' ||
                        (self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self) >= duration('2s') && duration(self) <= duration('24h'))
                  storageLoss:
                    description: "How long a live node must reach no monitor while most others do, or Never. Default: Never."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 10s to 24h, such as 45s or 1m30s, or Never
                      rule: >-
                        self == 'Never' ||
                        (self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self) >= duration('10s') && duration(self) <= duration('24h'))
                  unwitnessed:
                    description: "How long Ready must be Unknown when the witnesses cannot tell, or Never. Default: 30s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 10s to 24h, such as 45s or 1m30s, or Never
                      rule: >-
                        self == 'Never' ||
                        (self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self) >= duration('10s') && duration(self) <= duration('24h'))
                type: object
              workloads:
                description: Which pods are moved. A fence cuts those that stay off from Ceph too.
                nullable: true
                properties:
                  evictStateless:
                    description: |-
                      Whether a failover also evicts the pods of ReplicaSets that have no writable volume, as
                      Kubernetes would five minutes later. Default: false.
                    type: boolean
                  excludeNamespaces:
                    description: Namespaces whose pods are not moved.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 1024
                    type: array
                  excludePods:
                    description: Pods that are not moved, by their labels. An empty selector matches every pod.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all be met.
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values
                            rule: has(self.values) || self.operator == 'Exists' || self.operator == 'DoesNotExist'
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be there, with these values.
                        type: object
                    type: object
                  ignoreDrivers:
                    description: |-
                      Volumes that do not keep a pod from moving, though nothing fences them, so that the old pod
                      can still write to them. Each is the name of a CSI driver, or an in-tree kind such as `nfs`.
                    items:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be the name of one CSI driver, or an in-tree kind such as nfs
                        rule: self.matches('^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                      - message: >-
                          the volumes of ceph-csi cannot be ignored; create a CephBackend for their
                          cluster
                        rule: "!self.matches('(?i)(^|[.])(rbd|cephfs)[.]csi[.]ceph[.]com$')"
                    maxItems: 64
                    type: array
                type: object
            required:
            - mode
            type: object
          status:
            nullable: true
            properties:
              checkedAt:
                description: When a fencer last confirmed this status. It does so every minute.
                format: date-time
                nullable: true
                type: string
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fenceableNodes:
                default: 0
                description: How many of them could be fenced now.
                format: int64
                minimum: 0.0
                type: integer
              nodes:
                default: 0
                description: How many nodes it applies to.
                format: int64
                minimum: 0.0
                type: integer
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              protectedNodes:
                description: How many of them have the condition `Protected`.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              ready:
                default: false
                description: >-
                  Whether the policy is valid, applies to a node, and has a ready CephBackend to
                  fence on.
                type: boolean
              slots:
                description: >-
                  The part of `maxFenced` that is in use. A failover claims its slot here before
                  it fences.
                items:
                  properties:
                    failover:
                      type: string
                    node:
                      type: string
                  required:
                  - failover
                  - node
                  type: object
                type: array
            type: object
        required:
        - spec
        title: FailoverPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: picket/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: nodehealths.picket.dev
spec:
  group: picket.dev
  names:
    categories:
    - picket
    kind: NodeHealth
    plural: nodehealths
    singular: nodehealth
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Fenceable")].status
      name: Fenceable
      type: string
    - jsonPath: .status.conditions[?(@.type=="Fenceable")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Witnessed")].status
      name: Witnessed
      type: string
    - jsonPath: .status.summary.network
      name: Network
      type: string
    - jsonPath: .status.summary.storagePath
      name: Storage-Path
      type: string
    - jsonPath: .status.summary.mounts
      name: Mounts
      type: string
    - jsonPath: .status.report.backends[*].addresses
      name: Addresses
      type: string
    - jsonPath: .status.report.time
      name: Reported
      type: date
    - jsonPath: .status.conditions[?(@.type=="Protected")].status
      name: Protected
      type: string
    - jsonPath: .status.conditions[?(@.type=="Protected")].reason
      name: Because
      type: string
    - jsonPath: .status.summary.checkedAt
      name: Checked
      type: date
    - jsonPath: .status.conditions[?(@.type=="Fenceable")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One node's orders from the fencer, and its agent's report. Named after the node.
        properties:
          spec:
            description: The fencer's orders to the agent.
            properties:
              backends:
                description: The Ceph clusters whose monitors the agent asks.
                items:
                  properties:
                    lastAddresses:
                      description: |-
                        The last addresses that the node reported. They count as its own while it knows none, as
                        after a reboot, so that another node behind the same NAT does not look safe to fence.
                      items:
                        maxLength: 45
                        type: string
                        x-kubernetes-validations:
                        - message: must be an IP address
                          rule: isIP(self)
                      maxItems: 128
                      type: array
                    monitors:
                      items:
                        type: string
                      maxItems: 32
                      type: array
                    name:
                      description: The name of the CephBackend.
                      type: string
                    network:
                      description: Only what is set is checked.
                      nullable: true
                      properties:
                        bondMembers:
                          description: How many working members the bond on the path has.
                          format: int64
                          maximum: 32.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        cidr:
                          description: The network that the node's address towards the monitors is in.
                          maxLength: 49
                          type: string
                          x-kubernetes-validations:
                          - message: must be a network such as 10.0.250.0/24
                            rule: isCIDR(self)
                        mtu:
                          description: The MTU of that path.
                          format: int64
                          maximum: 65535.0
                          minimum: 576.0
                          nullable: true
                          type: integer
                        vlanID:
                          description: The VLAN that the path to the monitors is on.
                          format: int64
                          maximum: 4094.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      type: object
                    osds:
                      description: |-
                        A few OSDs on other hosts, of which the node should reach one. Empty if the fencer has no
                        key that may list them.
                      items:
                        type: string
                      maxItems: 4
                      type: array
                  required:
                  - monitors
                  - name
                  type: object
                maxItems: 32
                type: array
              cleanup:
                description: Set while a policy's `rejoin.cleanup` is to rid the node of old Ceph clients.
                nullable: true
                properties:
                  action:
                    enum:
                    - Unmount
                    - Reboot
                    type: string
                  bootID:
                    description: An agent in any other boot ignores the order.
                    type: string
                  clients:
                    description: Those of the report that keep the node from rejoining.
                    items:
                      properties:
                        kind:
                          enum:
                          - Mount
                          - DetachedMount
                          - Mapping
                          - Process
                          type: string
                        name:
                          description: "Where to find it: a mount point, a device or a process."
                          type: string
                        volume:
                          description: The volume that it serves, where that can be known.
                          nullable: true
                          properties:
                            driver:
                              type: string
                            handle:
                              type: string
                          required:
                          - driver
                          - handle
                          type: object
                      required:
                      - kind
                      - name
                      type: object
                    maxItems: 256
                    type: array
                  failover:
                    description: The name of the Failover that it is for. Empty if it is for `healVolumes`.
                    type: string
                  podVolumes:
                    description: Those of the report that keep the node from rejoining.
                    items:
                      properties:
                        persistentVolume:
                          type: string
                        podUID:
                          type: string
                      required:
                      - persistentVolume
                      - podUID
                      type: object
                    maxItems: 256
                    type: array
                required:
                - action
                - bootID
                - failover
                type: object
              healing:
                description: >-
                  The fencer's record of what `healVolumes` is doing on the node, and has done
                  lately.
                items:
                  description: The last try to have one volume staged anew.
                  properties:
                    began:
                      description: By the fencer's clock.
                      format: date-time
                      type: string
                    persistentVolume:
                      type: string
                    pods:
                      description: The UIDs of the pods to evict. Empty once the try is over.
                      items:
                        type: string
                      maxItems: 64
                      type: array
                    tries:
                      description: How often its pods have been evicted lately, on any node.
                      format: int64
                      maximum: 255.0
                      minimum: 0.0
                      type: integer
                  required:
                  - began
                  - persistentVolume
                  - tries
                  type: object
                maxItems: 64
                type: array
              names:
                description: Names that only the API server knows, for what the agent has found sick.
                nullable: true
                properties:
                  claims:
                    additionalProperties:
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    description: By the name of the PersistentVolume.
                    type: object
                  pods:
                    additionalProperties:
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                      required:
                      - name
                      - namespace
                      type: object
                    description: By pod UID.
                    type: object
                type: object
              node:
                description: What the fencer needs in order to fence the node after its Node is deleted.
                nullable: true
                properties:
                  bootID:
                    description: As the kubelet last gave it.
                    type: string
                  pausedUntil:
                    description: The Node's annotation.
                    nullable: true
                    type: string
                  policy:
                    description: The FailoverPolicy that applies to the node.
                    nullable: true
                    type: string
                  systemUUID:
                    type: string
                required:
                - bootID
                - systemUUID
                type: object
              nodeAddresses:
                description: >-
                  The Node's own addresses, by which its machine is recognised after the Node is
                  deleted.
                items:
                  maxLength: 45
                  type: string
                  x-kubernetes-validations:
                  - message: must be an IP address
                    rule: isIP(self)
                maxItems: 128
                type: array
              nodeFeature:
                description: Node Feature Discovery is installed, so the agent is to write a NodeFeature.
                type: boolean
              nodeUID:
                description: The Node that these orders are for.
                type: string
              peers:
                description: The nodes that this one is a witness of.
                items:
                  properties:
                    address:
                      description: Its InternalIP.
                      maxLength: 45
                      type: string
                      x-kubernetes-validations:
                      - message: must be an IP address
                        rule: isIP(self)
                    kubeletPort:
                      description: Where silence on the agent's port is confirmed.
                      format: int64
                      maximum: 65535.0
                      minimum: 0.0
                      type: integer
                    name:
                      type: string
                  required:
                  - address
                  - kubeletPort
                  - name
                  type: object
                maxItems: 128
                type: array
              rollCall:
                default: 0
                description: >-
                  Raised to ask for fresh answers. Each observation carries the number that it
                  began under.
                format: int64
                type: integer
              sharesSystemUUID:
                description: >-
                  Another node has been seen with this one's system UUID, even if it is gone by
                  now.
                type: boolean
              stopOldPods:
                description: >-
                  The policy's `rejoin.stopOldPods`. The agent needs it most when it can no
                  longer be told.
                type: boolean
            required:
            - nodeUID
            type: object
          status:
            nullable: true
            properties:
              checks:
                nullable: true
                properties:
                  checksOff:
                    default: []
                    description: What the agent cannot check on this node.
                    items:
                      properties:
                        check:
                          type: string
                        message:
                          description: Why, and how to turn it on.
                          type: string
                      required:
                      - check
                      - message
                      type: object
                    type: array
                  counts:
                    properties:
                      findings:
                        default: 0
                        description: Including those that are not listed.
                        format: int64
                        minimum: 0.0
                        type: integer
                      links:
                        default: 0
                        description: Those under the node's address and its routes to the monitors.
                        format: int64
                        minimum: 0.0
                        type: integer
                      monitors:
                        default: 0
                        format: int64
                        minimum: 0.0
                        type: integer
                      sickVolumes:
                        default: 0
                        format: int64
                        minimum: 0.0
                        type: integer
                      unreachableMonitors:
                        default: 0
                        format: int64
                        minimum: 0.0
                        type: integer
                      volumes:
                        default: 0
                        format: int64
                        minimum: 0.0
                        type: integer
                    type: object
                  findings:
                    default: []
                    items:
                      description: Something that is sick.
                      properties:
                        area:
                          description: Each has a condition.
                          enum:
                          - Network
                          - StoragePath
                          - Mounts
                          type: string
                        message:
                          description: What is wrong, and the remedy.
                          type: string
                        reason:
                          type: string
                        subject:
                          description: The link, address, monitor, backend, volume or device.
                          type: string
                        volume:
                          description: The names of a volume, as far as they are known.
                          nullable: true
                          properties:
                            claim:
                              nullable: true
                              properties:
                                name:
                                  type: string
                                namespace:
                                  type: string
                              required:
                              - name
                              - namespace
                              type: object
                            driver:
                              nullable: true
                              type: string
                            handle:
                              nullable: true
                              type: string
                            needsNewMount:
                              description: It stays broken until every pod on the node has let go of it.
                              type: boolean
                            persistentVolume:
                              nullable: true
                              type: string
                            pods:
                              items:
                                properties:
                                  name:
                                    nullable: true
                                    type: string
                                  namespace:
                                    nullable: true
                                    type: string
                                  uid:
                                    type: string
                                required:
                                - uid
                                type: object
                              type: array
                          type: object
                      required:
                      - area
                      - message
                      - reason
                      - subject
                      type: object
                    maxItems: 64
                    type: array
                required:
                - counts
                type: object
              conditions:
                description: |-
                  `NetworkHealthy`, `StoragePathHealthy` and `MountsHealthy` are the agent's last word. The
                  others, such as `Protected`, `Fenceable` and `Witnessed`, are from the fencer.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              features:
                description: The shape of `spec.features` in Node Feature Discovery's `NodeFeature`.
                nullable: true
                properties:
                  attributes:
                    additionalProperties:
                      properties:
                        elements:
                          additionalProperties:
                            type: string
                          type: object
                      required:
                      - elements
                      type: object
                    default: {}
                    type: object
                  instances:
                    additionalProperties:
                      properties:
                        elements:
                          items:
                            properties:
                              attributes:
                                additionalProperties:
                                  type: string
                                type: object
                            required:
                            - attributes
                            type: object
                          type: array
                      required:
                      - elements
                      type: object
                    default: {}
                    type: object
                type: object
              hardwareAddresses:
                description: |-
                  The permanent addresses of the network cards of the machine that wrote the report. They
                  tell it from a clone.
                items:
                  maxLength: 96
                  type: string
                maxItems: 32
                type: array
              observedGeneration:
                description: The generation of the orders that the report follows.
                format: int64
                nullable: true
                type: integer
              report:
                description: What the agent has seen.
                nullable: true
                properties:
                  backends:
                    items:
                      properties:
                        addresses:
                          description: "Every address from which Ceph may see a client of this node: what a fence has to cover."
                          items:
                            maxLength: 45
                            type: string
                            x-kubernetes-validations:
                            - message: must be an IP address
                              rule: isIP(self)
                          maxItems: 128
                          type: array
                        floatingAddresses:
                          description: >-
                            Those of them that look as if they move between nodes, as with kube-vip or
                            keepalived.
                          items:
                            maxLength: 45
                            type: string
                            x-kubernetes-validations:
                            - message: must be an IP address
                              rule: isIP(self)
                          maxItems: 128
                          type: array
                        localAddresses:
                          description: Those of them that are on one of the node's own interfaces.
                          items:
                            maxLength: 45
                            type: string
                            x-kubernetes-validations:
                            - message: must be an IP address
                              rule: isIP(self)
                          maxItems: 128
                          type: array
                        monitors:
                          items:
                            properties:
                              error:
                                description: Why it failed.
                                nullable: true
                                type: string
                              latencyUs:
                                description: How long it took, when the report was written.
                                format: int64
                                minimum: 0.0
                                nullable: true
                                type: integer
                              name:
                                description: As the orders spell it.
                                type: string
                              reachable:
                                description: Whether its last handshake succeeded.
                                type: boolean
                              rollCall:
                                format: int64
                                type: integer
                            required:
                            - name
                            - reachable
                            - rollCall
                            type: object
                          type: array
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 32
                    type: array
                  bootID:
                    description: >-
                      From the kernel. It ties the report to the machine whose kubelet gives the same
                      one.
                    type: string
                  cleanupError:
                    description: Why the cleanup in the orders could not be carried out.
                    nullable: true
                    type: string
                  clients:
                    description: Absent until the node has been searched once.
                    nullable: true
                    properties:
                      found:
                        items:
                          properties:
                            kind:
                              enum:
                              - Mount
                              - DetachedMount
                              - Mapping
                              - Process
                              type: string
                            name:
                              description: "Where to find it: a mount point, a device or a process."
                              type: string
                            volume:
                              description: The volume that it serves, where that can be known.
                              nullable: true
                              properties:
                                driver:
                                  type: string
                                handle:
                                  type: string
                              required:
                              - driver
                              - handle
                              type: object
                          required:
                          - kind
                          - name
                          type: object
                        maxItems: 256
                        type: array
                      incomplete:
                        description: Why the lists may lack something. While it is set, they prove nothing.
                        nullable: true
                        type: string
                      podVolumes:
                        description: The kubelet's directories for pods' Ceph volumes, mounted or not.
                        items:
                          properties:
                            persistentVolume:
                              type: string
                            podUID:
                              type: string
                          required:
                          - persistentVolume
                          - podUID
                          type: object
                        maxItems: 256
                        type: array
                      rollCall:
                        format: int64
                        type: integer
                    required:
                    - rollCall
                    type: object
                  nodeUID:
                    description: From the orders.
                    type: string
                  peers:
                    items:
                      properties:
                        name:
                          type: string
                        rollCall:
                          format: int64
                          type: integer
                        silentForMs:
                          description: For how long every probe has gone unanswered, on the witness's monotonic clock.
                          format: int64
                          minimum: 0.0
                          nullable: true
                          type: integer
                        state:
                          description: "`Unknown` until the peer has answered once, and whenever the fault is on this node."
                          enum:
                          - Unknown
                          - Alive
                          - Silent
                          type: string
                      required:
                      - name
                      - rollCall
                      - state
                      type: object
                    maxItems: 128
                    type: array
                  rollCall:
                    description: The last roll call that the agent has seen.
                    format: int64
                    type: integer
                  time:
                    description: By the node's own clock.
                    format: date-time
                    type: string
                required:
                - bootID
                - nodeUID
                - rollCall
                - time
                type: object
              summary:
                description: >-
                  The fencer's view of the node. Unlike the agent's conditions, it changes when
                  the agent is gone.
                nullable: true
                properties:
                  checkedAt:
                    description: When a fencer last confirmed this and its conditions.
                    format: date-time
                    type: string
                  mounts:
                    description: The same for `MountsHealthy`.
                    type: string
                  network:
                    description: The reason of `NetworkHealthy`, or `AgentGone`.
                    type: string
                  storagePath:
                    description: The same for `StoragePathHealthy`.
                    type: string
                  unprotectedPods:
                    description: >-
                      How many of its pods with Ceph volumes would not come back if it died now, or
                      are down with it.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - checkedAt
                - mounts
                - network
                - storagePath
                - unprotectedPods
                type: object
            type: object
        required:
        - spec
        title: NodeHealth
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: picket/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: failovers.picket.dev
spec:
  group: picket.dev
  names:
    categories:
    - picket
    kind: Failover
    plural: failovers
    singular: failover
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.trigger
      name: Trigger
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Waiting")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.fences[?(@.state=="Confirmed")].cidrs
      name: Fenced
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Waiting")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One node's way from lost, through fenced, to rejoined.
        properties:
          spec:
            description: To fail a node over by hand, set `nodeName` alone.
            properties:
              evidence:
                description: What the fencer's verdict rests on.
                nullable: true
                properties:
                  confirmedBy:
                    description: The witnesses that confirmed the silence.
                    items:
                      type: string
                    type: array
                  leaseRenewTime:
                    description: The kubelet's last renewal of its Lease, by the node's clock.
                    format: date-time
                    nullable: true
                    type: string
                  rollCall:
                    description: The roll call that confirmed it, or 0 if the trigger needs none.
                    format: int64
                    type: integer
                  silentForMs:
                    description: How long the node had given no sign of life, or had been as the trigger says.
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - rollCall
                - silentForMs
                type: object
              nodeName:
                description: The node to fence, and to move pods from. It cannot be changed.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: nodeName cannot change; create another Failover
                  rule: self == oldSelf
              override:
                description: |-
                  `NodeIsOff` lifts the fence without the node's proof. If the machine still runs, that can
                  corrupt data. It counts only if it is added to this object after the fence was requested.
                enum:
                - NodeIsOff
                - null
                nullable: true
                type: string
              trigger:
                default: Manual
                description: What started it.
                enum:
                - Manual
                - Silence
                - Unwitnessed
                - Adopted
                - KubeletSilence
                - StorageLoss
                - NodeDeleted
                - OutOfService
                - Remediation
                type: string
                x-kubernetes-validations:
                - message: trigger cannot change
                  rule: self == oldSelf
            required:
            - nodeName
            type: object
            x-kubernetes-validations:
            - message: >-
                trigger and evidence are the fencer's to set; a manual Failover needs nodeName
                alone
              rule: has(self.evidence) != (self.trigger in ['Manual', 'Adopted'])
          status:
            nullable: true
            properties:
              blockers:
                description: What keeps a quarantined node from rejoining.
                items:
                  description: A reason for programs, and a message for people.
                  properties:
                    message:
                      type: string
                    reason:
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                type: array
              calledOff:
                description: >-
                  The node showed life before anything had moved, so the fence is being rolled
                  back.
                type: boolean
              ceded:
                description: >-
                  Addresses that another node has taken over. They are unfenced without this
                  node's proof.
                items:
                  description: >-
                    One fence on one Ceph cluster, with all that is needed to raise it and to lift
                    it.
                  properties:
                    backend:
                      description: The name of the CephBackend.
                      type: string
                    cidrs:
                      items:
                        format: cidr
                        type: string
                      type: array
                    covers:
                      description: The volumes that it cuts the node off from.
                      items:
                        description: The volumes of one driver on one clusterID.
                        properties:
                          clusterID:
                            type: string
                          driver:
                            type: string
                        required:
                        - clusterID
                        - driver
                        type: object
                      type: array
                    monitors:
                      description: Set if it is raised at the monitors, and read back from them.
                      nullable: true
                      properties:
                        earlier:
                          description: |-
                            The entries that someone else had made for its addresses, and that are not Picket's to lift.
                            Unset until the blocklist has been read, and nothing is sent till then.
                          items:
                            properties:
                              address:
                                description: As `ceph osd blocklist ls` prints it.
                                type: string
                              until:
                                description: MicroTime is version of Time with microsecond level precision.
                                format: date-time
                                type: string
                            required:
                            - address
                            - until
                            type: object
                          nullable: true
                          type: array
                        epoch:
                          description: The OSD map in which it was first read back, or was read back after it had gone.
                          format: int64
                          minimum: 0.0
                          nullable: true
                          type: integer
                        lastSeen:
                          description: "While it is gone from the blocklist: when it was last known to be there."
                          format: date-time
                          nullable: true
                          type: string
                        secondKey:
                          description: Each address is blocklisted as a plain address too, and not only as a range.
                          type: boolean
                        via:
                          description: What the fencer needs in order to command one Ceph cluster's monitors.
                          properties:
                            fsid:
                              description: >-
                                Monitors with another are not asked. It is unset only until the first
                                connection.
                              nullable: true
                              type: string
                            monitors:
                              items:
                                type: string
                              type: array
                            secret:
                              description: Names a Secret.
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                namespace:
                                  description: The namespace of the Secret.
                                  maxLength: 63
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              - namespace
                              type: object
                          required:
                          - monitors
                          - secret
                          type: object
                      required:
                      - via
                      type: object
                    name:
                      type: string
                    state:
                      enum:
                      - Planned
                      - Confirmed
                      - Lifted
                      - Repeating
                      type: string
                    unanswered:
                      description: A request to raise it got no answer, and may yet reach Ceph.
                      type: boolean
                    via:
                      description: How its NetworkFence reaches Ceph. Unset if it has none.
                      properties:
                        clusterID:
                          type: string
                        driver:
                          type: string
                        secret:
                          description: Names a Secret.
                          properties:
                            name:
                              description: The name of the Secret.
                              maxLength: 253
                              minLength: 1
                              type: string
                            namespace:
                              description: The namespace of the Secret.
                              maxLength: 63
                              minLength: 1
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                      required:
                      - clusterID
                      - driver
                      - secret
                      type: object
                  required:
                  - backend
                  - cidrs
                  - covers
                  - name
                  - state
                  type: object
                type: array
              cleanup:
                description: What the node's agent was told to do about old Ceph clients.
                nullable: true
                properties:
                  action:
                    enum:
                    - Unmount
                    - Reboot
                    type: string
                  bootID:
                    description: The boot that it is for. A node is rebooted once at most.
                    type: string
                required:
                - action
                - bootID
                type: object
              conditions:
                description: "`Waiting` says what holds the failover, or how it ended."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              doubted:
                description: >-
                  The fences that an `Unfenced` object may have lifted, and that are to be sent
                  again.
                items:
                  type: string
                type: array
              evicted:
                description: "With `evictStateless`: the pods that are deleted gracefully."
                items:
                  properties:
                    boundLateBy:
                      description: "For a pod that came to the node in spite of the taint: the UID of its controller."
                      nullable: true
                      type: string
                    byAnnotation:
                      description: It has no Ceph volume, and is on record only because of its annotation.
                      type: boolean
                    name:
                      type: string
                    namespace:
                      type: string
                    outcome:
                      enum:
                      - Movable
                      - Moved
                      - Left
                      type: string
                    uid:
                      type: string
                    why:
                      description: Why it is left.
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                  required:
                  - name
                  - namespace
                  - outcome
                  - uid
                  type: object
                type: array
              fences:
                items:
                  description: >-
                    One fence on one Ceph cluster, with all that is needed to raise it and to lift
                    it.
                  properties:
                    backend:
                      description: The name of the CephBackend.
                      type: string
                    cidrs:
                      items:
                        format: cidr
                        type: string
                      type: array
                    covers:
                      description: The volumes that it cuts the node off from.
                      items:
                        description: The volumes of one driver on one clusterID.
                        properties:
                          clusterID:
                            type: string
                          driver:
                            type: string
                        required:
                        - clusterID
                        - driver
                        type: object
                      type: array
                    monitors:
                      description: Set if it is raised at the monitors, and read back from them.
                      nullable: true
                      properties:
                        earlier:
                          description: |-
                            The entries that someone else had made for its addresses, and that are not Picket's to lift.
                            Unset until the blocklist has been read, and nothing is sent till then.
                          items:
                            properties:
                              address:
                                description: As `ceph osd blocklist ls` prints it.
                                type: string
                              until:
                                description: MicroTime is version of Time with microsecond level precision.
                                format: date-time
                                type: string
                            required:
                            - address
                            - until
                            type: object
                          nullable: true
                          type: array
                        epoch:
                          description: The OSD map in which it was first read back, or was read back after it had gone.
                          format: int64
                          minimum: 0.0
                          nullable: true
                          type: integer
                        lastSeen:
                          description: "While it is gone from the blocklist: when it was last known to be there."
                          format: date-time
                          nullable: true
                          type: string
                        secondKey:
                          description: Each address is blocklisted as a plain address too, and not only as a range.
                          type: boolean
                        via:
                          description: What the fencer needs in order to command one Ceph cluster's monitors.
                          properties:
                            fsid:
                              description: >-
                                Monitors with another are not asked. It is unset only until the first
                                connection.
                              nullable: true
                              type: string
                            monitors:
                              items:
                                type: string
                              type: array
                            secret:
                              description: Names a Secret.
                              properties:
                                name:
                                  description: The name of the Secret.
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                namespace:
                                  description: The namespace of the Secret.
                                  maxLength: 63
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              - namespace
                              type: object
                          required:
                          - monitors
                          - secret
                          type: object
                      required:
                      - via
                      type: object
                    name:
                      type: string
                    state:
                      enum:
                      - Planned
                      - Confirmed
                      - Lifted
                      - Repeating
                      type: string
                    unanswered:
                      description: A request to raise it got no answer, and may yet reach Ceph.
                      type: boolean
                    via:
                      description: How its NetworkFence reaches Ceph. Unset if it has none.
                      properties:
                        clusterID:
                          type: string
                        driver:
                          type: string
                        secret:
                          description: Names a Secret.
                          properties:
                            name:
                              description: The name of the Secret.
                              maxLength: 253
                              minLength: 1
                              type: string
                            namespace:
                              description: The namespace of the Secret.
                              maxLength: 63
                              minLength: 1
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                      required:
                      - clusterID
                      - driver
                      - secret
                      type: object
                  required:
                  - backend
                  - cidrs
                  - covers
                  - name
                  - state
                  type: object
                type: array
              heldByLimit:
                description: The budget or the quorum has held it back.
                type: boolean
              lostDaemons:
                description: "With `markLostDaemons`: what each Ceph cluster is told of the node's own daemons."
                items:
                  description: The daemons are chosen once, so that none is marked twice.
                  properties:
                    fsid:
                      description: Of the Ceph cluster.
                      type: string
                    marked:
                      description: Those that it has marked since, such as `osd.3`.
                      items:
                        type: string
                      type: array
                    toMark:
                      description: Those that Ceph has yet to be told of.
                      items:
                        properties:
                          instance:
                            description: The epoch since which an OSD is up, or the gid of an MDS.
                            format: int64
                            minimum: 0.0
                            type: integer
                          name:
                            type: string
                        required:
                        - instance
                        - name
                        type: object
                      type: array
                  required:
                  - fsid
                  type: object
                type: array
              machine:
                description: The machine that was fenced. Only this one can prove that it is clean.
                nullable: true
                properties:
                  bootIDs:
                    description: The boots during which it may have had clients before the fence.
                    items:
                      type: string
                    type: array
                  hardwareAddresses:
                    description: The permanent addresses of its network cards.
                    items:
                      type: string
                    type: array
                  nodeAddresses:
                    description: Those that its kubelet listed in the Node.
                    items:
                      maxLength: 45
                      type: string
                      x-kubernetes-validations:
                      - message: must be an IP address
                        rule: isIP(self)
                    maxItems: 128
                    type: array
                  nodeUID:
                    type: string
                  sharesSystemUUID:
                    description: Another node has been seen with the same system UUID.
                    type: boolean
                  systemUUID:
                    type: string
                required:
                - bootIDs
                - nodeUID
                - systemUUID
                type: object
              machineReplaced:
                description: Another machine has had the node's name since it was fenced.
                type: boolean
              nodeReturned:
                description: The node has been back since it was fenced.
                type: boolean
              objectUID:
                description: |-
                  The Failover that this status was written for. One that is restored from a backup has
                  another UID.
                nullable: true
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              overrideAfter:
                description: |-
                  A generation at which the fence had been requested and `spec.override` was not set. Only an
                  override that is added after it counts.
                format: int64
                nullable: true
                type: integer
              phase:
                default: Pending
                enum:
                - Pending
                - Fencing
                - Evacuating
                - Quarantined
                - Unfencing
                - Completed
                - Aborted
                - Observed
                type: string
              pods:
                description: >-
                  The node's pods with Ceph volumes or the annotation `picket.dev/move`, and what
                  became of each.
                items:
                  properties:
                    boundLateBy:
                      description: "For a pod that came to the node in spite of the taint: the UID of its controller."
                      nullable: true
                      type: string
                    byAnnotation:
                      description: It has no Ceph volume, and is on record only because of its annotation.
                      type: boolean
                    name:
                      type: string
                    namespace:
                      type: string
                    outcome:
                      enum:
                      - Movable
                      - Moved
                      - Left
                      type: string
                    uid:
                      type: string
                    why:
                      description: Why it is left.
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                  required:
                  - name
                  - namespace
                  - outcome
                  - uid
                  type: object
                type: array
              reassertions:
                description: How often the standing fences have been sent to Ceph again.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              reboot:
                description: "With `UnmountThenReboot`: unmounting has failed, and the node has had its turn to reboot."
                nullable: true
                properties:
                  done:
                    description: The node is back in another boot, so it is the next one's turn.
                    type: boolean
                  since:
                    description: When its turn began. The pods that are older are evicted first.
                    format: date-time
                    type: string
                required:
                - since
                type: object
              replacements:
                description: >-
                  The pods that take the place of those that are moved or evicted, followed until
                  they are Ready.
                items:
                  properties:
                    controller:
                      description: What is to create it.
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        uid:
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - uid
                      type: object
                    givenUp:
                      description: None was created, and Picket has stopped looking.
                      type: boolean
                    name:
                      nullable: true
                      type: string
                    node:
                      nullable: true
                      type: string
                    notBefore:
                      description: >-
                        When someone else had deleted the old pod, so that this one may be older than
                        the failover.
                      format: date-time
                      nullable: true
                      type: string
                    readyAfterSeconds:
                      description: From the node's loss until the pod was Ready.
                      format: int64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    replaces:
                      description: The UID of the old pod.
                      type: string
                    waiting:
                      description: What keeps it from being Ready.
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                  required:
                  - controller
                  - replaces
                  type: object
                type: array
              retired:
                description: >-
                  NetworkFences that have been succeeded by others, and are to be deleted without
                  an unfence.
                items:
                  type: string
                type: array
              slotFreed:
                description: It no longer counts towards `maxFenced`.
                type: boolean
              storm:
                description: >-
                  The node was lost together with more than one other, so it waits for
                  `stormWait`.
                type: boolean
              taintLifted:
                description: >-
                  The taint is off for a moment, so that a monitor or an OSD can be scheduled to
                  the node.
                type: boolean
              timeline:
                items:
                  properties:
                    elapsedMs:
                      description: Since the first entry.
                      format: int64
                      minimum: 0.0
                      type: integer
                    message:
                      type: string
                    phase:
                      description: The phase that the failover was in afterwards.
                      enum:
                      - Pending
                      - Fencing
                      - Evacuating
                      - Quarantined
                      - Unfencing
                      - Completed
                      - Aborted
                      - Observed
                      type: string
                    reason:
                      type: string
                    time:
                      description: By the fencer's clock.
                      format: date-time
                      type: string
                  required:
                  - elapsedMs
                  - message
                  - phase
                  - reason
                  - time
                  type: object
                type: array
              unsent:
                description: The fences for which no request has been made yet.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Failover
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: picket/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: failoverremediations.picket.dev
spec:
  group: picket.dev
  names:
    kind: FailoverRemediation
    plural: failoverremediations
    singular: failoverremediation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.failover
      name: Failover
      type: string
    - jsonPath: .status.conditions[?(@.type=="Succeeded")].status
      name: Succeeded
      type: string
    - jsonPath: .status.conditions[?(@.type=="Processing")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: NodeHealthCheck's request to fail a node over. Deleting it lifts no fence.
        properties:
          spec:
            description: "It has no settings: the node's FailoverPolicy applies."
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "`Processing`, and once that is false, `Succeeded`."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failover:
                description: The name of the Failover that carries it out.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: FailoverRemediation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: picket/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: failoverremediationtemplates.picket.dev
spec:
  group: picket.dev
  names:
    kind: FailoverRemediationTemplate
    plural: failoverremediationtemplates
    singular: failoverremediationtemplate
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          What a NodeHealthCheck names to use Picket. It belongs in the fencer's
          namespace.
        properties:
          spec:
            properties:
              template:
                properties:
                  spec:
                    description: "It has no settings: the node's FailoverPolicy applies."
                    type: object
                required:
                - spec
                type: object
            required:
            - template
            type: object
        required:
        - spec
        title: FailoverRemediationTemplate
        type: object
    served: true
    storage: true

---
# Source: picket/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-agent
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
rules:
  - {apiGroups: [picket.dev], resources: [nodehealths], verbs: [get, list, watch]}
  - {apiGroups: [picket.dev], resources: [nodehealths/status], verbs: [patch]}
---
# Source: picket/templates/fencer-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-fencer
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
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
# Source: picket/templates/remediation-rbac.yaml
# Bound to nobody. Where NodeHealthCheck is installed, its role takes these rules in by the label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-remediation
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
    rbac.ext-remediation/aggregate-to-ext-remediation: "true"
rules:
  - {apiGroups: [picket.dev], resources: [failoverremediationtemplates], verbs: [get, list, watch]}
  - {apiGroups: [picket.dev], resources: [failoverremediations], verbs: [get, list, watch, create, update, patch, delete]}

---
# Source: picket/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-agent
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-agent}
subjects:
  - {kind: ServiceAccount, name: picket-agent, namespace: "picket-system"}
---
# Source: picket/templates/fencer-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-fencer
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-fencer}
subjects:
  - {kind: ServiceAccount, name: picket-fencer, namespace: "picket-system"}
---
# Source: picket/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-agent
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
rules: [{"apiGroups":["nfd.k8s-sigs.io"],"resources":["nodefeatures"],"verbs":["create","patch"]}]
---
# Source: picket/templates/fencer-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-fencer
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
rules: [{"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","list","watch"]}]
---
# Source: picket/templates/fencer-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-fencer
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
rules: [{"apiGroups":[""],"resources":["pods"],"verbs":["watch"]},{"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","create","update"]}]
---
# Source: picket/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-agent
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-agent}
subjects:
  - {kind: ServiceAccount, name: picket-agent, namespace: "picket-system"}

---
# Source: picket/templates/fencer-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-fencer
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-fencer}
subjects:
  - {kind: ServiceAccount, name: picket-fencer, namespace: "picket-system"}
---
# Source: picket/templates/fencer-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-fencer
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-fencer}
subjects:
  - {kind: ServiceAccount, name: picket-fencer, namespace: "picket-system"}

---
# Source: picket/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: picket-agent
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: picket
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 34%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: picket
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: picket-agent
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      imagePullSecrets: []
      enableServiceLinks: false
      # Ceph has to see the agent at the address at which it sees the node's own clients.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The kubelet's directories are root's. By default the agent has no capabilities.
      securityContext:
        runAsUser: 0
        # Under SELinux, an ordinary container may read neither those nor the host's processes.
        # An SCC on OpenShift can require the type only together with a level.
        seLinuxOptions: {type: spc_t, level: s0}
      containers:
        -
          name: agent
          image: "picket:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/picket-agent]
          ports:
            - name: metrics
              containerPort: 9741
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"limits":{"memory":"192Mi"},"requests":{"cpu":"10m","memory":"16Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          args:
            - --port=9741
            - --log-level=info
            - "--kubelet-dir=/var/lib/kubelet"
            - --proc-dir=/host/proc
            - --sys-dir=/host/sys
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIPs}
            # Or each thread that surveys the volumes would keep a heap of its own.
            - {name: MALLOC_ARENA_MAX, value: "1"}
          # Without HostToContainer the agent would keep unmounted volumes' devices busy.
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true, mountPropagation: HostToContainer}
            - {name: sys, mountPath: /host/sys, readOnly: true, mountPropagation: HostToContainer}
            - {name: pods, mountPath: "/var/lib/kubelet/pods", readOnly: true, mountPropagation: HostToContainer}
            - {name: staging, mountPath: "/var/lib/kubelet/plugins/kubernetes.io", readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: pods, hostPath: {path: "/var/lib/kubelet/pods", type: Directory}}
        # The kubelet only makes it with the node's first CSI volume.
        - {name: staging, hostPath: {path: "/var/lib/kubelet/plugins/kubernetes.io", type: DirectoryOrCreate}}

---
# Source: picket/templates/fencer.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: picket-fencer
  namespace: picket-system
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: picket
      app.kubernetes.io/component: fencer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: picket
        app.kubernetes.io/component: fencer
    spec:
      serviceAccountName: picket-fencer
      priorityClassName: "system-cluster-critical"
      nodeSelector: {}
      tolerations: [{"effect":"NoSchedule","key":"node-role.kubernetes.io/control-plane","operator":"Exists"},{"effect":"NoExecute","key":"node.kubernetes.io/unreachable","operator":"Exists","tolerationSeconds":0},{"effect":"NoExecute","key":"node.kubernetes.io/not-ready","operator":"Exists","tolerationSeconds":30}]
      imagePullSecrets: []
      enableServiceLinks: false
      affinity: {"podAntiAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":[{"labelSelector":{"matchLabels":{"app.kubernetes.io/component":"fencer","app.kubernetes.io/name":"picket"}},"topologyKey":"kubernetes.io/hostname"}]}}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: picket
              app.kubernetes.io/component: fencer
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
      containers:
        -
          name: fencer
          image: "picket:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/picket-fencer]
          ports:
            - name: metrics
              containerPort: 9742
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"limits":{"memory":"384Mi"},"requests":{"cpu":"60m","memory":"64Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          args:
            - --port=9742
            - --log-level=info
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
---
# Source: picket/templates/crds.yaml
# Generated from api/src by `make crds`. Do not edit.
---
# Source: picket/templates/admission-agent.yaml
# All agents share one service account, so RBAC cannot tell them apart. A pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: picket-agent
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [picket.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nodehealths/status]
      - apiGroups: [nfd.k8s-sigs.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nodefeatures]
  matchConditions:
    # In any namespace: kustomize can move the account, but does not rewrite an expression.
    - name: from-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:picket-agent$')
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: isReport
      expression: request.resource.resource == 'nodehealths'
    - name: ownConditions
      expression: "['NetworkHealthy', 'StoragePathHealthy', 'MountsHealthy']"
    - name: othersBefore
      expression: >-
        oldObject.?status.?conditions.orValue([]).filter(c, !(c.type in variables.ownConditions))
    - name: othersAfter
      expression: >-
        object.?status.?conditions.orValue([]).filter(c, !(c.type in variables.ownConditions))
  validations:
    - expression: variables.node != ''
      message: the token names no node; an agent has to use the token of its pod
      reason: Forbidden
    - expression: "!variables.isReport || object.metadata.name == variables.node"
      messageExpression: "'the agent of ' + variables.node + ' may write only the NodeHealth of that name'"
      reason: Forbidden
    - expression: >-
        !variables.isReport || (size(variables.othersAfter) == size(variables.othersBefore) &&
        variables.othersAfter.all(c, c in variables.othersBefore))
      message: an agent may change only the conditions NetworkHealthy, StoragePathHealthy and MountsHealthy
      reason: Forbidden
    # The name counts too, or one agent could take another's before that one has written it.
    - expression: >-
        variables.isReport || [object, oldObject].all(o, o == null ||
        (o.metadata.name == 'picket-' + variables.node &&
        o.metadata.?labels[?'nfd.node.kubernetes.io/node-name'].orValue('') == variables.node))
      messageExpression: >-
        'the agent of ' + variables.node + ' may write only the NodeFeature picket-' + variables.node +
        ', labelled for that node'
      reason: Forbidden
    # NFD's rules turn features into labels and taints, so a forged feature is as good as those.
    - expression: >-
        variables.isReport || (object.spec.all(field, field in ['labels', 'features']) &&
        object.spec.?labels.orValue({}).all(key, key.startsWith('picket.feature.node.kubernetes.io/')) &&
        object.spec.?features.orValue({}).all(kind,
        object.spec.features[kind].all(name, name.startsWith('picket.'))))
      message: an agent's NodeFeature may hold only labels under picket.feature.node.kubernetes.io/ and features named picket.*
      reason: Forbidden
---
# Source: picket/templates/admission-fencer.yaml
# Narrows what RBAC cannot. Each rule rests only on names that the fencer itself goes by, so none
# depends on how Ceph was installed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: picket-fencer
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [leases]
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nodes]
      - apiGroups: [csiaddons.openshift.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [networkfences]
      - apiGroups: [picket.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [failovers]
      - apiGroups: [storage.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [volumeattachments]
  matchConditions:
    # In any namespace: kustomize can move the account, but does not rewrite an expression.
    - name: from-the-fencer
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:picket-fencer$')
  variables:
    - name: resource
      expression: request.resource.resource
    - name: name
      expression: "(object == null ? oldObject : object).metadata.name"
    - name: taintsBefore
      expression: oldObject.?spec.?taints.orValue([])
    - name: taintsAfter
      expression: object.?spec.?taints.orValue([])
  validations:
    - expression: >-
        variables.resource != 'leases' || (request.namespace != 'kube-node-lease' &&
        (variables.name in ['picket-fencer', 'e8cd140a.openshift.io'] ||
        variables.name.endsWith('-csi-addons') || variables.name.startsWith('external-attacher-leader-')))
      message: the fencer may write only its own Lease, and those of csi-addons and of an attacher
      reason: Forbidden
    - expression: >-
        variables.resource != 'nodes' ||
        (variables.taintsBefore.all(t, t.key.startsWith('picket.dev/') ||
        variables.taintsAfter.exists(u, u.key == t.key && u.effect == t.effect)) &&
        variables.taintsAfter.all(t, (t.key.startsWith('picket.dev/') && t.effect == 'NoSchedule') ||
        variables.taintsBefore.exists(u, u.key == t.key && u.effect == t.effect)))
      message: the fencer may add and remove only NoSchedule taints under picket.dev/
      reason: Forbidden
    - expression: variables.resource != 'failovers' || object.spec == oldObject.spec
      message: the fencer may not change the spec of a Failover
      reason: Forbidden
    - expression: variables.resource != 'volumeattachments' || has(oldObject.metadata.deletionTimestamp)
      message: the fencer may change only a VolumeAttachment that is being deleted
      reason: Forbidden
    - expression: variables.resource != 'networkfences' || variables.name.startsWith('picket-')
      message: the fencer may write only NetworkFences named picket-*
      reason: Forbidden
    - expression: >-
        variables.resource != 'networkfences' || object == null || object.spec.?cidrs.orValue([]).all(c,
        c.endsWith(c.contains(':') ? '/128' : '/32') ||
        (oldObject != null && c in oldObject.spec.?cidrs.orValue([])))
      message: the fencer may name only single addresses in a NetworkFence
      reason: Forbidden
---
# Source: picket/templates/admission-policies.yaml
# Warns whoever applies a FailoverPolicy that these agents cannot carry out. It refuses nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: picket-unprivileged-agent
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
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
# Source: picket/templates/admission-agent.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: picket-agent
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
spec:
  policyName: picket-agent
  validationActions: [Deny]

---
# Source: picket/templates/admission-fencer.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: picket-fencer
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: fencer
spec:
  policyName: picket-fencer
  validationActions: [Deny]

---
# Source: picket/templates/admission-policies.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: picket-unprivileged-agent
  labels:
    app.kubernetes.io/name: picket
    app.kubernetes.io/component: agent
spec:
  policyName: picket-unprivileged-agent
  validationActions: [Warn]
