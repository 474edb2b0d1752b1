# The kubelet's part of the tuned profile. Put it in the folder that the kubelet's --config-dir names,
# under a name that ends in .conf, or merge it into the kubelet's configuration.
# docs/hyperconverged.md says what it risks.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# A moved RBD volume is mounted only after the kubelet's next status update.
nodeStatusUpdateFrequency: 1s
# This is the default, but only as long as the other is not set.
nodeStatusReportFrequency: 5m
