"""Takes hooks' outputs in a test: objects and metrics are recorded, and config values change in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from addon_operator.errors import OperatorError
from addon_operator.hooks.execution import METRICS
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.outputs.metrics import HookMetrics, Parsed
from addon_operator.hooks.outputs.operation_files import ObjectOperation
from addon_operator.hooks.outputs.parse import source_of
from addon_operator.offline.values import OfflineValues
from addon_operator.testing.results import Result
from addon_operator.values.patches import Operation


@dataclass(frozen=True)
class Recorder:
    result: Result
    values: OfflineValues
    hook_metrics: HookMetrics

    def metrics(self, hook: Hook, metrics: Parsed) -> None:
        if metrics.warnings:
            raise OperatorError("; ".join(metrics.warnings))
        self.hook_metrics.apply(metrics.operations, hook.name, hook.module, source_of(hook, METRICS))
        self.result.metrics += metrics.operations

    async def objects(self, hook: Hook, operations: Sequence[ObjectOperation]) -> None:
        self.result.operations += [operation.document for operation in operations]

    async def config(self, hook: Hook, patch: Sequence[Operation]) -> bool:
        self.values.patch_config(patch, str(hook.path))
        return True
