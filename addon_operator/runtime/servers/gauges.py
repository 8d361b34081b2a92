"""The gauges that describe the present moment."""

from collections import Counter
from collections.abc import Iterator

from addon_operator.kube.health import State
from addon_operator.runtime.lifecycle.pauses import seconds_of
from addon_operator.runtime.operator import Operator
from addon_operator.runtime.servers.queue_dumps import entries
from addon_operator.runtime.status.phases import status_of
from addon_operator.runtime.status.snapshot import PHASES, ModuleStatus
from addon_operator.runtime.telemetry.metrics import Reading


def readings(operator: Operator) -> Iterator[Reading]:
    for name, configured in operator.config.sections.items():
        yield Reading("config_values_invalid", (name,), configured.problem is not None)
        if runner := operator.runners.get(name):
            yield Reading("mm_module_info", (name, str(runner.state.enabled).lower(), "true"))
            if configured.maintenance:
                yield Reading("mm_module_maintenance", (name, "NoResourceReconciliation"))
            yield Reading("module_held", (name,), runner.state.enablement.held)
    status = status_of(operator)
    for module in status.modules:
        yield from _of_module(module)
    for source in status.sources:
        yield Reading("source_ready", (source.name,), source.ready)
        yield Reading("source_behind", (source.name,), bool(source.available))
    for name, count in Counter(kept.module for kept in status.kept).items():
        yield Reading("kept_objects", (name,), count)
    for hooks in operator.runners.hook_sets():
        for hook in hooks.hooks:
            config = hook.config
            bindings = (config.orders, config.schedules, config.kubernetes, config.admissions, config.conversions)
            yield Reading("binding_count", (hooks.module or "", hook.name), sum(map(len, bindings)))
        for watched in hooks.all_watched():
            if watched.monitor:
                yield Reading("kube_snapshot_objects", watched.labels, len(watched.monitor.snapshot.items))
    for name, tasks in entries(operator).items():
        yield Reading("tasks_queue_length", (name,), len(tasks))
        for head in tasks[:1]:
            yield Reading("tasks_queue_head_info", (name, head.module, head.type, head.hook))


def _of_module(module: ModuleStatus) -> Iterator[Reading]:
    yield from (Reading("module_phase", (module.name, phase), phase == module.phase) for phase in PHASES)
    if module.phase != "Disabled" or module.revision:
        yield from (Reading("module_health", (module.name, state.value), state == module.health) for state in State)
    if module.chart and module.chart_version:
        yield Reading("module_chart_info", (module.name, module.chart, module.chart_version))
    times = {"last_change": module.last_change}
    times |= {"pause_start": module.pause.since, "pause_end": module.pause.until} if module.pause else {}
    for name, timestamp in times.items():
        if timestamp:
            yield Reading(f"module_{name}_timestamp_seconds", (module.name,), seconds_of(timestamp))
