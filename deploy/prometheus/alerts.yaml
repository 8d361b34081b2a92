# Prometheus alert rules. They assume the default metrics prefix, and a `namespace` label on the scraped pods.
groups:
  - name: addon-operator
    rules:
      - alert: AddonOperatorModuleFailing
        # A failing module may show as Running while it retries, so look back past the longest pause between tries.
        expr: max by (namespace, module) (max_over_time(addon_operator_module_phase{phase="Failed"}[5m])) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Module {{ $labels.module }} keeps failing.
          description: "`addon-operator module describe {{ $labels.module }} --namespace {{ $labels.namespace }}` shows the error."

      - alert: AddonOperatorModuleDegraded
        # A pod in a crash loop may be ready for a moment each time, so look at the share of the time.
        expr: max by (namespace, module) (avg_over_time(addon_operator_module_health{health="Degraded"}[5m])) > 0.5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: What module {{ $labels.module }} has installed does not work.
          description: "`addon-operator module describe {{ $labels.module }} --namespace {{ $labels.namespace }}` names the object and the cause."

      - alert: AddonOperatorModuleNotHealthy
        expr: sum by (namespace, module) (addon_operator_module_health{health=~"Progressing|Unknown"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Module {{ $labels.module }} has not become healthy in 30 minutes.
          description: "`addon-operator module describe {{ $labels.module }} --namespace {{ $labels.namespace }}` names the object and the cause."

      - alert: AddonOperatorPauseForgotten
        expr: |-
          time() - max by (namespace, module) (addon_operator_module_pause_start_timestamp_seconds) > 86400
          unless on (namespace, module) addon_operator_module_pause_end_timestamp_seconds
        labels:
          severity: warning
        annotations:
          summary: Module {{ $labels.module }} has been paused for a day, with no end.
          description: "`addon-operator status --namespace {{ $labels.namespace }}` shows the reason. Until it is resumed, it gets no upgrade."

      - alert: AddonOperatorModuleHeld
        # A held module looks ready, but is neither upgraded nor healed until somebody decides.
        expr: max by (namespace, module) (addon_operator_module_held) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The flag or the source of module {{ $labels.module }} has vanished, so its release is frozen.
          description: "`kubectl -n {{ $labels.namespace }} get moduleconfig {{ $labels.module }}` says how to bring it back or remove it."

      - alert: AddonOperatorSourceNotReady
        expr: max by (namespace, source) (addon_operator_source_ready) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: ModuleSource {{ $labels.source }} delivers no new revisions.
          description: "`addon-operator source list --namespace {{ $labels.namespace }}` says why."

      - alert: AddonOperatorQueueStuck
        expr: max by (namespace, queue) (addon_operator_tasks_queue_length) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} has not been empty for 30 minutes.
          description: "`addon-operator queue list --namespace {{ $labels.namespace }}` shows what holds it up."

      - alert: AddonOperatorConfigurationInvalid
        expr: max by (namespace, module) (addon_operator_config_values_invalid) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The configuration of {{ $labels.module }} is invalid.
          description: The last good one stays in force, but after a restart there is none. The log names the value.

      - alert: AddonOperatorNoLeader
        # Only standbys answer; or one installation of several stopped answering; or none is known at all.
        expr: |-
          max by (namespace) (addon_operator_leader) == 0
          or (max by (namespace) (max_over_time(addon_operator_leader[6h])) unless max by (namespace) (addon_operator_leader))
          or absent_over_time(addon_operator_leader[6h])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No addon-operator is active.
          description: Releases keep running, but no hook, upgrade or webhook does. Look at the operator's pods and Lease.
