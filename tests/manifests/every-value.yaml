# Sets every value of the chart, and turns every option on.
image:
  repository: registry.example/picket
  tag: v9
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  pullPolicy: Always
imagePullSecrets: [{name: pull}]
apiServer: {host: "[2001:db8::1]", port: 8443}
logLevel: debug
logFormat: json
agent:
  port: 9001
  kubeletDir: /var/lib/k0s/kubelet/
  privileged: true
  maxUnavailable: 2
  apiServer: {host: 127.0.0.1, port: 7445}
  podLabels: {team: storage, app.kubernetes.io/component: other}
  podAnnotations: {note: agent}
  priorityClassName: agents
  nodeSelector: {kubernetes.io/os: linux, storage: ceph}
  tolerations: [{key: agents, operator: Exists}]
  resources:
    requests: {cpu: 11m, memory: 33Mi}
    limits: {memory: 99Mi}
fencer:
  replicas: 3
  port: 9002
  configMaps: [ceph-csi-config-rbd]
  podLabels: {team: platform}
  podAnnotations: {note: fencer}
  priorityClassName: fencers
  nodeSelector: {role: infra}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: rack, labelSelector: {matchLabels: {team: platform}}}
  tolerations: [{key: fencers, operator: Exists}]
  resources:
    requests: {cpu: 51m, memory: 65Mi}
    limits: {memory: 999Mi}
monitoring:
  podMonitor: {enabled: true, labels: {release: prometheus}, interval: 10s}
  prometheusRule: {enabled: true, labels: {release: prometheus}, docsUrl: "https://git.example/picket/docs"}
  dashboard: {enabled: true, labels: {grafana_dashboard: "1"}}
