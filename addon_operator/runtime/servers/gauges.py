"""The gauges that describe the present moment."""

from collections import Counter
from collections.abc import Iterator

from addon_operator.runtime.operator import Operator
from addon_operator.runtime.servers.queue_dumps import entries
from addon_operator.runtime.status.phases import status_of
from addon_operator.runtime.status.snapshot import PHASES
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
        yield from (Reading("module_phase", (module.name, phase), phase == module.phase) for phase in PHASES)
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
