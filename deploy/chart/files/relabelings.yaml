# The target labels that the alerts and the dashboard use, for the chart's PodMonitor and that of `csiward monitoring`.
- {action: replace, targetLabel: job, replacement: csiward}
- {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
- {action: replace, targetLabel: workload, sourceLabels: [__meta_kubernetes_pod_controller_name]}
# A Deployment's ReplicaSet has a new name after each rollout.
- action: replace
  targetLabel: workload
  sourceLabels: [__meta_kubernetes_pod_controller_kind, __meta_kubernetes_pod_controller_name]
  regex: ReplicaSet;(.+)-[^-]+
