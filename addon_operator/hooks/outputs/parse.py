"""What a hook's output files ask for."""

from collections.abc import Mapping
from dataclasses import dataclass

from addon_operator.errors import InvalidInput
from addon_operator.hooks import execution
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.outputs.metrics import Parsed, parse_metrics
from addon_operator.hooks.outputs.operation_files import ObjectOperation, parse_operations
from addon_operator.values.patches import Routed, parse_patch_file, route_operations


@dataclass(frozen=True)
class HookOutputs:
    """In the order in which they are applied."""

    metrics: Parsed
    operations: list[ObjectOperation]
    config_patch: Routed
    values_patch: Routed

    @property
    def flags(self) -> dict[str, bool | None]:
        return self.config_patch.flags | self.values_patch.flags


def source_of(hook: Hook, variable: str) -> str:
    return f"{hook.path}: ${variable}"


def parse_outputs(hook: Hook, key: str, outputs: Mapping[str, bytes]) -> HookOutputs:
    """All files are parsed before any is applied. `key` is the values key of the hook's module, or `global`."""

    def patch(variable: str) -> Routed:
        source = source_of(hook, variable)
        return route_operations(parse_patch_file(outputs[variable], source), key, source)

    effects = HookOutputs(
        parse_metrics(outputs[execution.METRICS], source_of(hook, execution.METRICS)),
        parse_operations(outputs[execution.OBJECT_OPERATIONS], source_of(hook, execution.OBJECT_OPERATIONS)),
        patch(execution.CONFIG_PATCH),
        patch(execution.VALUES_PATCH),
    )
    if effects.config_patch.public:
        problem = f"public values are not stored; patch them through ${execution.VALUES_PATCH}"
        raise InvalidInput(source_of(hook, execution.CONFIG_PATCH), problem)
    return effects
