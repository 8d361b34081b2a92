"""Runs one hook on the values in force, and carries out what it asks for."""

import resource
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from addon_operator import logs
from addon_operator.errors import OperatorError, describe
from addon_operator.hooks import contexts as context_files
from addon_operator.hooks import execution
from addon_operator.hooks.config.bindings import MAIN_QUEUE, Kubernetes, Schedule
from addon_operator.hooks.contexts import Context
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.outputs.operations import apply_operations
from addon_operator.hooks.outputs.parse import HookOutputs, parse_outputs, patch_values, source_of
from addon_operator.hooks.snapshots import Snapshot
from addon_operator.modules.catalog import Module
from addon_operator.modules.enabling import ScriptAnswer
from addon_operator.runtime.config_sync import ConfigSync
from addon_operator.runtime.services import Services
from addon_operator.runtime.telemetry.causes import Cause, new_id
from addon_operator.values.keys import GLOBAL
from addon_operator.values.view import Files

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

log = logs.logger("hooks")


class Changed(NamedTuple):
    own: bool = False  # the hook's own section: its module's, or `global`
    public: bool = False
    flags: bool = False


@dataclass(frozen=True)
class Call:
    hook: Hook
    contexts: Sequence[Context]
    snapshots: Sequence[Snapshot]
    cause: Cause
    queue: str = MAIN_QUEUE
    in_lifecycle: bool = True  # then the step that runs it deals with changed values itself
    allow_failure: bool = False
    response: str | None = None  # the variable of a webhook's answer
    dry_run: bool = False  # then only that answer counts

    def as_cause(self, type: str) -> Cause:
        first = self.contexts[0]
        event = {"watchEvent": first.event.type} if first.event else {}
        return Cause(type, {"hook": self.hook.name, "binding": first.binding_type, "binding.name": first.name} | event)


class Outcome(NamedTuple):
    changed_values: bool
    response: bytes


class HookRunner:
    """`react` is called the moment that values change, as the rest of the hook's output may still fail."""

    def __init__(self, services: Services, config: ConfigSync, react: Callable[[Call, Changed], None]) -> None:
        self.services, self._config, self._react = services, config, react

    async def run(self, call: Call) -> Outcome:
        hook, first, metrics = call.hook, call.contexts[0], self.services.metrics
        prefix = "module_hook" if hook.module else "global_hook"
        labels = (*filter(None, [hook.module]), hook.name, first.binding_type, call.queue, call.cause.activation)
        counted = not hook.module or isinstance(first.binding, Schedule | Kubernetes)
        for result in ("success", "errors", "allowed_errors") if counted else ():
            metrics.count(f"{prefix}_{result}_total", *labels, by=0)  # increase() misses a series that starts at 1
        with logs.fields(_log_fields(call)):
            log.debug("Hook starts", **{"task.flow": "start"})
            try:
                with metrics.timed(f"{prefix}_run_seconds", *labels):
                    outcome = await self._run(call, prefix, labels)
            except Exception as error:
                if counted:
                    metrics.count(f"{prefix}_{'allowed_' * call.allow_failure}errors_total", *labels)
                if call.allow_failure:
                    log.warn("Hook failed, which it is allowed to", error=describe(error), **{"task.flow": "end"})
                elif not call.in_lifecycle or call.queue != MAIN_QUEUE:
                    log.error("Hook failed", error=describe(error), **{"task.flow": "end"})
                raise
            if counted:
                metrics.count(f"{prefix}_success_total", *labels)
            log.info("Hook succeeded", **{"task.flow": "end"})
            return outcome

    async def _run(self, call: Call, prefix: str, labels: tuple[str, ...]) -> Outcome:
        hook, values = call.hook, self.services.values
        result = await self.services.executor.run_hook(
            hook.program,
            context_files.render(call.contexts, hook.config, call.snapshots),
            *values.view(hook.module).files(values.enabled if hook.module else None),
            (*execution.HOOK_OUTPUTS, *filter(None, [call.response])),
        )
        self._note_usage(prefix, labels, result.usage)
        response = result.outputs.pop(call.response or "", b"")
        if call.dry_run or not any(result.outputs.values()):
            return Outcome(False, response)
        effects = parse_outputs(hook, values.sections[hook.module or GLOBAL].key, result.outputs)
        return Outcome(await self._apply(call, effects), response)

    async def _apply(self, call: Call, effects: HookOutputs) -> bool:
        services, values, hook = self.services, self.services.values, call.hook
        name = hook.module or GLOBAL
        for warning in effects.metrics.warnings:
            log.warn(warning)
        source = source_of(hook, execution.METRICS)
        services.hook_metrics.apply(effects.metrics.operations, hook.name, hook.module, source)
        source = source_of(hook, execution.OBJECT_OPERATIONS)
        await apply_operations(effects.operations, services.hooks_api, services.filters, source)
        patch = effects.config_patch.own
        if configured := bool(patch) and await self._config.patch(name, patch, str(hook.path)):
            self._react(call, Changed(own=True))
        own, public = patch_values(values.sections[name], values.public, effects.values_patch, hook)
        changed = Changed(values.put(name, own), values.put_public(public), values.put_flags(effects.flags))
        if any(changed):
            self._react(call, changed)
        return configured or changed.own or changed.public

    async def run_script(self, module: Module, files: Files) -> ScriptAnswer:
        assert module.script
        with logs.fields({"module": module.name, "hook": "enabled", "binding": "enabled", "path": str(module.script)}):
            try:
                with self.services.timeline.span(module.name, "hook", "enabled"):
                    answer = await self.services.executor.run_enabled_script(module.script, *files)
            except (OperatorError, OSError) as error:
                self.services.metrics.count("modules_discover_errors_total")
                log.error("The enabled script failed, so the module is left as it is", error=describe(error))
                return ScriptAnswer(None, describe(error))
        self._note_usage("module_hook", (module.name, "enabled", "enabled", MAIN_QUEUE, ""), answer.usage)
        return ScriptAnswer(answer.enabled, "" if answer.enabled else answer.reason)

    def _note_usage(self, prefix: str, labels: tuple[str, ...], usage: resource.struct_rusage) -> None:
        metrics = self.services.metrics
        metrics.observe(f"{prefix}_run_user_cpu_seconds", *labels, seconds=usage.ru_utime)
        metrics.observe(f"{prefix}_run_sys_cpu_seconds", *labels, seconds=usage.ru_stime)
        metrics.set(f"{prefix}_run_max_rss_bytes", *labels, to=usage.ru_maxrss * _RSS_UNIT)


def _log_fields(call: Call) -> dict[str, str | None]:
    hook, first = call.hook, call.contexts[0]
    return {
        "module": hook.module,
        "hook": hook.name,
        "hook.type": "module" if hook.module else "global",
        "path": str(hook.path),
        "binding": first.binding_type,
        "binding.name": first.name,
        "watchEvent": first.event.type if first.event else None,
        "queue": call.queue,
        "task.id": new_id(),
        **call.cause.log_fields(),
    }
