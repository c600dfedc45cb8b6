# Prometheus alert rules for csiward. docs/troubleshooting.md has a section for each.
#
# A counter's series begins at its first event, where increase() sees nothing.
# The rules on counters therefore also fire for a series that is new.
groups:
  - name: csiward
    rules:
      - alert: CsiwardConfigBad
        expr: csiward_config_bad == 1 unless ignoring (source) csiward_config_source{source="no-policies"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config file is bad, and an earlier one is in force.
          description: "`csiward status` lists the problems."

      - alert: CsiwardWithoutPolicies
        expr: csiward_config_source{source="no-policies"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The config file is bad and no good one is saved, so no policy acts.
          description: "`csiward status` lists the problems."

      - alert: CsiwardPolicyBroken
        expr: csiward_policy_broken == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The module of policy {{ $labels.policy }} cannot be loaded.
          description: Its onError decides its calls. `csiward bypass on --policy {{ $labels.policy }}` lets them through.

      - alert: CsiwardModuleFailing
        expr: >-
          increase(csiward_module_failures_total[10m]) > 0
          or (csiward_module_failures_total unless csiward_module_failures_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: The module of policy {{ $labels.policy }} has failed to decide.
          description: The log has the cause, in the lines "module failed".

      - alert: CsiwardErrorsHidden
        expr: >-
          increase(csiward_hidden_errors_total[10m]) > 0
          or (csiward_hidden_errors_total unless csiward_hidden_errors_total offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Policy {{ $labels.policy }} keeps answering OK while the driver fails.
          description: Callers see nothing wrong. The log has the driver's errors.

      - alert: CsiwardDecisionsRefused
        expr: >-
          increase(csiward_guard_refusals_total{guarantee!="limit"}[10m]) > 0
          or (csiward_guard_refusals_total{guarantee!="limit"} unless csiward_guard_refusals_total offset 10m)
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Policy {{ $labels.policy }} keeps asking for what {{ $labels.guarantee }} forbids.
          description: Nothing unsafe was done. The log has the reasons, in the lines "decision refused".

      - alert: CsiwardDriverAway
        expr: csiward_driver_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No instance of the driver behind {{ $labels.listen }} takes calls.
          description: "`csiward status` shows each instance and why."

      - alert: CsiwardFrontClosed
        expr: csiward_front_open == 0 and csiward_driver_connected == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The driver is there, but the broker cannot listen on {{ $labels.listen }}.
          description: "`csiward status` gives the cause."

      - alert: CsiwardNotRegistered
        expr: csiward_registered == 0 and csiward_front_open == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: kubelet has not registered {{ $labels.driver_name }}.
          description: "`csiward status` shows what kubelet said."

      - alert: CsiwardCallStuck
        expr: csiward_oldest_call_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: A call to {{ $labels.driver_name }} has been running for over 10 minutes.
          description: "`csiward status` shows its volume and what it waits for."

      - alert: CsiwardQueueNotDraining
        expr: csiward_queue_depth > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.driver_name }} have been queueing for 15 minutes.
          description: A limit is too low, or stuck calls hold its slots.

      - alert: CsiwardJournalFailing
        expr: >-
          increase(csiward_journal_failures_total[10m]) > 0
          or (csiward_journal_failures_total > 0 unless csiward_journal_failures_total offset 10m)
        labels: {severity: critical}
        annotations:
          summary: The journal cannot be written.
          description: Check the disk that holds the state directory.

      - alert: CsiwardStateNotWritable
        expr: csiward_state_writable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The state directory cannot be written.
          description: What the broker knows is lost at a restart.

      - alert: CsiwardBypassLeftOn
        expr: csiward_bypasses > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Policies have been bypassed for 6 hours.
          description: "`csiward status` lists the bypasses."

      - alert: CsiwardWaitingForStateDir
        expr: csiward_waiting == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: This broker serves nothing, because another holds its state directory.
          description: Two workloads must not share one.

      - alert: CsiwardClusterUnreachable
        expr: csiward_kubernetes_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A kubernetes option is on and does not work.
          description: "`csiward status` names the missing RBAC rule or the API server's error."
