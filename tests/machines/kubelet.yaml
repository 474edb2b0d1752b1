apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /run/flex-volumes
tlsCertFile: /run/lab/credentials/server.crt
tlsPrivateKeyFile: /run/lab/credentials/server.key
# Only the lab's own machines can reach the kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# The node shares its kernel, memory and disk with the host, and must not manage them.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
resolvConf: ""
# Nothing answers there, but without an address every pod gets a warning.
clusterDNS: [10.96.0.10]
