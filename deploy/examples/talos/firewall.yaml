# Machine configuration for every node, if Talos's ingress firewall blocks by default:
#   talosctl patch machineconfig --patch @firewall.yaml
apiVersion: v1alpha1
kind: NetworkRuleConfig
name: picket
portSelector:
  # Witnesses probe the agent's port, and confirm silence on the kubelet's.
  ports: [9741, 10250]
  protocol: tcp
ingress:
  # The network of the nodes' InternalIP addresses.
  - subnet: 192.0.2.0/24
