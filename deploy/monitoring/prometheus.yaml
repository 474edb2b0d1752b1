# For a Prometheus in the cluster, without the operator. Merge it into your prometheus.yml.
# It needs rbac.yaml, and gives the same labels as the chart's PodMonitor.
rule_files:
  # A copy of deploy/helm/picket/files/alerts.yaml, beside prometheus.yml.
  - alerts.yaml

scrape_configs:
  - job_name: picket
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [picket-system]
    relabel_configs:
      - action: keep
        source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_label_app_kubernetes_io_component
          - __meta_kubernetes_pod_container_port_name
        regex: picket;(agent|fencer);metrics
      - {action: drop, source_labels: [__meta_kubernetes_pod_phase], regex: Failed|Succeeded}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_container_name], target_label: container}
      - {source_labels: [__meta_kubernetes_pod_container_port_name], target_label: endpoint}
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
        target_label: job
        replacement: picket-$1
      # Only agents get `node`. The fencer's metrics have their own: the node that they are about.
      - source_labels: [job, __meta_kubernetes_pod_node_name]
        regex: picket-agent;(.+)
        target_label: node
