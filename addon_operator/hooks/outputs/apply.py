"""Carries out what a hook's run asks for, in one order for the operator and the test plugin."""

from collections.abc import Callable, Sequence
from typing import Protocol

from addon_operator.hooks.contexts import Context
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.outputs.metrics import Parsed
from addon_operator.hooks.outputs.operation_files import ObjectOperation
from addon_operator.hooks.outputs.parse import HookOutputs
from addon_operator.values.dynamic import Setter
from addon_operator.values.patches import Operation
from addon_operator.values.store import Changed, ValuesStore


class OutputWriter(Protocol):
    def metrics(self, hook: Hook, metrics: Parsed) -> None: ...

    async def objects(self, hook: Hook, operations: Sequence[ObjectOperation]) -> None: ...

    async def config(self, hook: Hook, patch: Sequence[Operation]) -> bool:
        """Returns whether the resulting values changed."""


async def apply_outputs(
    outputs: HookOutputs,
    hook: Hook,
    context: Context,
    writer: OutputWriter,
    values: ValuesStore,
    changed: Callable[[Changed], None] = lambda _: None,
) -> bool:
    """Whether values changed. `changed` is told the moment that they do, as the rest may still fail."""
    writer.metrics(hook, outputs.metrics)
    await writer.objects(hook, outputs.operations)
    if configured := bool(outputs.config_patch.own) and await writer.config(hook, outputs.config_patch.own):
        changed(Changed(own=True))
    setter = Setter(hook.module or "", hook.name, context.binding_type, context.name)
    patched = values.patch(outputs.values_patch._replace(flags=outputs.flags), str(hook.path), setter)
    if any(patched):
        changed(patched)
    return configured or patched.own or patched.public
