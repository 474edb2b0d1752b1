image:
  # A released chart names its own image here. With the chart from Git, name the one that you built.
  repository: picket
  # In quotes. Default: the one in the repository, if it has one, or else the chart's appVersion.
  tag: ""
  # sha256:..., which pins the image whatever the tag says.
  digest: ""
  pullPolicy: IfNotPresent
# Each as {name: SECRET}.
imagePullSecrets: []

# Where both daemons reach the API server. Default: the `kubernetes` Service.
apiServer:
  # A name or an IP address that is in the server's certificate, and that outlives any one node.
  host: ""
  # Counts only with a host.
  port: 6443

# error, warn, info, debug or trace.
logLevel: info
# text or json.
logFormat: text

agent:
  # On the host's network. Every node must be able to reach it on every other.
  port: 9741
  # The kubelet's --root-dir. k0s and MicroK8s move it.
  kubeletDir: /var/lib/kubelet
  # Adds a direct read of each RBD device, which finds a blocklisted one where debugfs is missing.
  # A policy's rejoin.cleanup and rejoin.stopOldPods need it too.
  privileged: false
  # How many agents a rollout may have away at once. A dead node's counts for as long as it is dead,
  # and this share, which is rounded up, leaves room for one more from three nodes on.
  maxUnavailable: 34%
  # Another address for the agent alone, such as a proxy on the node's loopback.
  apiServer:
    host: ""
    port: 6443
  podLabels: {}
  podAnnotations: {}
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  # A fenced node's agent has to run, or the node could never prove that it is clean.
  tolerations:
    - operator: Exists
  # For 100 volumes; see docs/performance.md. The limit has room for 1,000, and for hung probes.
  # A limit on memory that is below the request is left out. One on CPU would delay the witnesses.
  resources:
    requests:
      cpu: 10m
      memory: 16Mi
    limits:
      memory: 192Mi

fencer:
  # Each on its own node. One acts, and the others stand by. Set 1 on a cluster of one node.
  replicas: 2
  port: 9742
  # The ConfigMaps that CephBackends name in spec.configMap. The fencer may read those of these names.
  configMaps: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  # The rule that keeps the replicas apart is added to it.
  affinity: {}
  tolerations:
    - key: node-role.kubernetes.io/control-plane
      operator: Exists
      effect: NoSchedule
    # A replica whose node is lost is replaced at once, and not five minutes later.
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 0
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 30
  # For 500 nodes. The limit has room for 5,000, and is left out if it is below the request.
  resources:
    requests:
      cpu: 60m
      memory: 64Mi
    limits:
      memory: 384Mi

monitoring:
  # For the Prometheus operator. `labels` are those by which your Prometheus selects the object.
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
    # Where this repository's docs folder can be read. Each alert's runbook_url begins with it.
    docsUrl: docs
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
