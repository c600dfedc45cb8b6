# promtool test rules alerts_test.yaml: each alert is once quiet and once firing.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'csiward_config_bad{pod="a"}', values: 0x9 1x20}
      - {series: 'csiward_config_source{pod="a",source="no-policies"}', values: 0x30}
      - {series: 'csiward_config_bad{pod="b"}', values: 1x30}
      - {series: 'csiward_config_source{pod="b",source="no-policies"}', values: 1x30}
    alert_rule_test:
      - {alertname: CsiwardConfigBad, eval_time: 12m, exp_alerts: []}
      - alertname: CsiwardConfigBad
        eval_time: 16m
        exp_alerts:
          - exp_labels: {pod: a, severity: warning}
            exp_annotations:
              summary: The config file is bad, and an earlier one is in force.
              description: "`csiward status` lists the problems."

  - interval: 1m
    input_series:
      - {series: 'csiward_config_source{source="no-policies"}', values: 0x9 1x20}
      - {series: 'csiward_config_source{source="file"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: CsiwardWithoutPolicies, eval_time: 9m, exp_alerts: []}
      - alertname: CsiwardWithoutPolicies
        eval_time: 12m
        exp_alerts:
          - exp_labels: {source: no-policies, severity: critical}
            exp_annotations:
              summary: The config file is bad and no good one is saved, so no policy acts.
              description: "`csiward status` lists the problems."

  - interval: 1m
    input_series:
      - {series: 'csiward_policy_broken{policy="p"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: CsiwardPolicyBroken, eval_time: 11m, exp_alerts: []}
      - alertname: CsiwardPolicyBroken
        eval_time: 13m
        exp_alerts:
          - exp_labels: {policy: p, severity: critical}
            exp_annotations:
              summary: The module of policy p cannot be loaded.
              description: Its onError decides its calls. `csiward bypass on --policy p` lets them through.

  - interval: 1m
    input_series:
      - {series: 'csiward_module_failures_total{policy="p"}', values: _x10 1x30}
    alert_rule_test:
      - {alertname: CsiwardModuleFailing, eval_time: 30m, exp_alerts: []}
      - alertname: CsiwardModuleFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {policy: p, severity: warning}
            exp_annotations:
              summary: The module of policy p has failed to decide.
              description: The log has the cause, in the lines "module failed".

  - interval: 1m
    input_series:
      - {series: 'csiward_hidden_errors_total{policy="p"}', values: 1+1x30}
      - {series: 'csiward_hidden_errors_total{policy="once"}', values: 1x30}
    alert_rule_test:
      - {alertname: CsiwardErrorsHidden, eval_time: 14m, exp_alerts: []}
      - alertname: CsiwardErrorsHidden
        eval_time: 20m
        exp_alerts:
          - exp_labels: {policy: p, severity: warning}
            exp_annotations:
              summary: Policy p keeps answering OK while the driver fails.
              description: Callers see nothing wrong. The log has the driver's errors.

  - interval: 1m
    input_series:
      - {series: 'csiward_guard_refusals_total{policy="p",guarantee="G4"}', values: 1+1x30}
      - {series: 'csiward_guard_refusals_total{policy="p",guarantee="limit"}', values: 1+1x30}
    alert_rule_test:
      - {alertname: CsiwardDecisionsRefused, eval_time: 14m, exp_alerts: []}
      - alertname: CsiwardDecisionsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {policy: p, guarantee: G4, severity: info}
            exp_annotations:
              summary: Policy p keeps asking for what G4 forbids.
              description: Nothing unsafe was done. The log has the reasons, in the lines "decision refused".

  - interval: 1m
    input_series:
      - {series: 'csiward_driver_connected{listen="/s"}', values: 1 0 1x7 0x20}
    alert_rule_test:
      - {alertname: CsiwardDriverAway, eval_time: 2m, exp_alerts: []}
      - alertname: CsiwardDriverAway
        eval_time: 13m
        exp_alerts:
          - exp_labels: {listen: /s, severity: critical}
            exp_annotations:
              summary: No instance of the driver behind /s takes calls.
              description: "`csiward status` shows each instance and why."

  - interval: 1m
    input_series:
      - {series: 'csiward_front_open{listen="/s"}', values: 0x30}
      - {series: 'csiward_driver_connected{listen="/s"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: CsiwardFrontClosed, eval_time: 9m, exp_alerts: []}
      - alertname: CsiwardFrontClosed
        eval_time: 13m
        exp_alerts:
          - exp_labels: {listen: /s, severity: critical}
            exp_annotations:
              summary: The driver is there, but the broker cannot listen on /s.
              description: "`csiward status` gives the cause."

  - interval: 1m
    input_series:
      - {series: 'csiward_registered{driver_name="d"}', values: 0x30}
      - {series: 'csiward_front_open{driver_name="d"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: CsiwardNotRegistered, eval_time: 12m, exp_alerts: []}
      - alertname: CsiwardNotRegistered
        eval_time: 16m
        exp_alerts:
          - exp_labels: {driver_name: d, severity: critical}
            exp_annotations:
              summary: kubelet has not registered d.
              description: "`csiward status` shows what kubelet said."

  - interval: 1m
    input_series:
      - {series: 'csiward_oldest_call_seconds{driver_name="d"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: CsiwardCallStuck, eval_time: 10m, exp_alerts: []}
      - alertname: CsiwardCallStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {driver_name: d, severity: warning}
            exp_annotations:
              summary: A call to d has been running for over 10 minutes.
              description: "`csiward status` shows its volume and what it waits for."

  - interval: 1m
    input_series:
      - {series: 'csiward_queue_depth{driver_name="d"}', values: 5x9 0 5x20}
    alert_rule_test:
      - {alertname: CsiwardQueueNotDraining, eval_time: 20m, exp_alerts: []}
      - alertname: CsiwardQueueNotDraining
        eval_time: 27m
        exp_alerts:
          - exp_labels: {driver_name: d, severity: warning}
            exp_annotations:
              summary: Calls to d have been queueing for 15 minutes.
              description: A limit is too low, or stuck calls hold its slots.

  - interval: 1m
    input_series:
      - {series: 'csiward_journal_failures_total', values: 0x19 1x10}
    alert_rule_test:
      - {alertname: CsiwardJournalFailing, eval_time: 5m, exp_alerts: []}
      - alertname: CsiwardJournalFailing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The journal cannot be written.
              description: Check the disk that holds the state directory.

  - interval: 1m
    input_series:
      - {series: 'csiward_state_writable', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: CsiwardStateNotWritable, eval_time: 12m, exp_alerts: []}
      - alertname: CsiwardStateNotWritable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The state directory cannot be written.
              description: What the broker knows is lost at a restart.

  - interval: 1m
    input_series:
      - {series: 'csiward_bypasses{source="command"}', values: 2x400}
      - {series: 'csiward_bypasses{source="config"}', values: 0x400}
    alert_rule_test:
      - {alertname: CsiwardBypassLeftOn, eval_time: 5h, exp_alerts: []}
      - alertname: CsiwardBypassLeftOn
        eval_time: 361m
        exp_alerts:
          - exp_labels: {source: command, severity: warning}
            exp_annotations:
              summary: Policies have been bypassed for 6 hours.
              description: "`csiward status` lists the bypasses."

  - interval: 1m
    input_series:
      - {series: 'csiward_waiting', values: 1x30}
    alert_rule_test:
      - {alertname: CsiwardWaitingForStateDir, eval_time: 14m, exp_alerts: []}
      - alertname: CsiwardWaitingForStateDir
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: This broker serves nothing, because another holds its state directory.
              description: Two workloads must not share one.

  - interval: 1m
    input_series:
      - {series: 'csiward_kubernetes_up{option="volumes"}', values: 0x30}
      - {series: 'csiward_kubernetes_up{option="events"}', values: 1x30}
    alert_rule_test:
      - {alertname: CsiwardClusterUnreachable, eval_time: 14m, exp_alerts: []}
      - alertname: CsiwardClusterUnreachable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {option: volumes, severity: warning}
            exp_annotations:
              summary: A kubernetes option is on and does not work.
              description: "`csiward status` names the missing RBAC rule or the API server's error."
