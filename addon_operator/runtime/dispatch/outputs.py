"""Where hooks' outputs go in a running operator: to its metrics, and to the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

from addon_operator import logs
from addon_operator.filters.pool import Filters
from addon_operator.hooks.execution import METRICS, OBJECT_OPERATIONS
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.outputs.metrics import HookMetrics, Parsed
from addon_operator.hooks.outputs.operation_files import ObjectOperation
from addon_operator.hooks.outputs.operations import apply_operations
from addon_operator.hooks.outputs.parse import source_of
from addon_operator.kube.api import Api
from addon_operator.runtime.config_sync import ConfigSync
from addon_operator.values.keys import GLOBAL
from addon_operator.values.patches import Operation

log = logs.logger("hooks")


@dataclass(frozen=True)
class ClusterWriter:
    api: Api
    filters: Filters
    hook_metrics: HookMetrics
    config_sync: ConfigSync

    def metrics(self, hook: Hook, metrics: Parsed) -> None:
        for warning in metrics.warnings:
            log.warn(warning)
        self.hook_metrics.apply(metrics.operations, hook.name, hook.module, source_of(hook, METRICS))

    async def objects(self, hook: Hook, operations: Sequence[ObjectOperation]) -> None:
        await apply_operations(operations, self.api, self.filters, source_of(hook, OBJECT_OPERATIONS))

    async def config(self, hook: Hook, patch: Sequence[Operation]) -> bool:
        return await self.config_sync.patch(hook.module or GLOBAL, patch, str(hook.path))
