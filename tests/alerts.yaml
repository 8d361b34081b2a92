# Read by `promtool test rules`. Each sample is one minute.
rule_files: [../deploy/prometheus/alerts.yaml]
tests:
  - name: a healthy pair, with one short failure, a short hold, a kept claim and a busy minute
    interval: 1m
    input_series:
      - {series: 'addon_operator_leader{namespace="a",pod="0"}', values: 1x60}
      - {series: 'addon_operator_leader{namespace="a",pod="1"}', values: 0x60}
      - {series: 'addon_operator_module_phase{namespace="a",module="dns",phase="Failed"}', values: 1 1 0x58}
      - {series: 'addon_operator_module_held{namespace="a",module="dns"}', values: 1x10 0x49}
      - {series: 'addon_operator_source_ready{namespace="a",source="platform"}', values: 0x10 1x49}
      - {series: 'addon_operator_kept_objects{namespace="a",module="dns"}', values: 1x60}
      - {series: 'addon_operator_tasks_queue_length{namespace="a",queue="main"}', values: 9 3 0x58}
      - {series: 'addon_operator_config_values_invalid{namespace="a",module="dns"}', values: 0x60}
      - {series: 'addon_operator_module_health{namespace="a",module="dns",health="Degraded"}', values: 0x9 1 1 0x48}
      - {series: 'addon_operator_module_health{namespace="a",module="dns",health="Progressing"}', values: 1x9 0x50}
      - {series: 'addon_operator_module_pause_start_timestamp_seconds{namespace="a",module="dns"}', values: 0x60}
      - {series: 'addon_operator_module_pause_start_timestamp_seconds{namespace="a",module="db"}', values: -90000x60}
      - {series: 'addon_operator_module_pause_end_timestamp_seconds{namespace="a",module="db"}', values: 90000x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: faults that last
    interval: 1m
    input_series:
      - {series: 'addon_operator_leader{namespace="a"}', values: 1x40}
      - {series: 'addon_operator_leader{namespace="standby"}', values: 0x40}
      - {series: 'addon_operator_leader{namespace="gone"}', values: 1 1 stale}
      - {series: 'addon_operator_module_phase{namespace="a",module="dns",phase="Failed"}', values: 1x33 0 0 1 0 1 1 0}
      - {series: 'addon_operator_module_held{namespace="a",module="db"}', values: 0x20 1x19}
      - {series: 'addon_operator_module_held{namespace="a",module="dns"}', values: 0x40}
      - {series: 'addon_operator_source_ready{namespace="a",source="platform"}', values: 1x20 0x19}
      - {series: 'addon_operator_tasks_queue_length{namespace="a",queue="slow"}', values: 2x40}
      - {series: 'addon_operator_config_values_invalid{namespace="a",module="global"}', values: 1x40}
      - {series: 'addon_operator_module_health{namespace="a",module="dns",health="Degraded"}', values: 1x36 0 1 1 1}
      - {series: 'addon_operator_module_health{namespace="a",module="db",health="Progressing"}', values: 1x40}
      - {series: 'addon_operator_module_pause_start_timestamp_seconds{namespace="a",module="dns"}', values: -90000x40}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="AddonOperatorModuleFailing",namespace="a",module="dns"}', value: 1}
          - {labels: '{alertname="AddonOperatorModuleDegraded",namespace="a",module="dns"}', value: 1}
          - {labels: '{alertname="AddonOperatorModuleNotHealthy",namespace="a",module="db"}', value: 1}
          - {labels: '{alertname="AddonOperatorPauseForgotten",namespace="a",module="dns"}', value: 1}
          - {labels: '{alertname="AddonOperatorModuleHeld",namespace="a",module="db"}', value: 1}
          - {labels: '{alertname="AddonOperatorSourceNotReady",namespace="a",source="platform"}', value: 1}
          - {labels: '{alertname="AddonOperatorQueueStuck",namespace="a",queue="slow"}', value: 1}
          - {labels: '{alertname="AddonOperatorConfigurationInvalid",namespace="a",module="global"}', value: 1}
          - {labels: '{alertname="AddonOperatorNoLeader",namespace="standby"}', value: 1}
          - {labels: '{alertname="AddonOperatorNoLeader",namespace="gone"}', value: 1}

  - name: an operator that never started
    interval: 1m
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="AddonOperatorNoLeader"}', value: 1}
