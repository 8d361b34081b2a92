"""Each module's state in users' words, for `status`, ModuleConfigs, metrics and the status page."""

from dataclasses import dataclass
from typing import Literal

from addon_operator import logs
from addon_operator.modules.enabling import EnabledState
from addon_operator.runtime.converge.steps import (
    Modules,
    ModuleState,
    Step,
    critical_in_the_way,
    dependents_in_the_way,
    unmet_requirement,
)
from addon_operator.runtime.lifecycle.module import ModuleRunner
from addon_operator.runtime.operator import Operator
from addon_operator.values.keys import GLOBAL

Phase = Literal["Ready", "Running", "Waiting", "Failed", "Disabled"]
PHASES: tuple[Phase, ...] = ("Ready", "Running", "Waiting", "Failed", "Disabled")


@dataclass(frozen=True)
class Status:
    name: str
    phase: Phase
    message: str
    revision: int | None
    duration: float | None  # of its last run, in seconds


def statuses(operator: Operator) -> list[Status]:
    return [status_of(operator, runner) for runner in operator.runners.values()]


def status_of(operator: Operator, runner: ModuleRunner) -> Status:
    state = runner.state
    phase, message = _phase(operator, runner)
    configured = operator.config.sections.get(state.name)
    notes = [
        message,
        state.enablement.warning if state.enablement.reason not in state.enablement.warning or not message else "",
    ]
    if configured and configured.problem and configured.problem not in message:
        notes.append(f"its config values are refused, and the last good ones stay in force: {configured.problem}")
    if configured and configured.maintenance and state.enabled:
        notes.append("in maintenance, so its release is neither upgraded nor healed")
    notes += runner.healer.drift.standing.values()
    records = operator.inventory.records_of(state.name)
    latest = runner.helm.deployed.record if runner.helm.deployed and state.step else records[-1] if records else None
    duration = None if runner.seconds is None else round(runner.seconds, 3)
    return Status(
        state.name, phase, logs.masked("; ".join(filter(None, notes))), latest.revision if latest else None, duration
    )


def _phase(operator: Operator, runner: ModuleRunner) -> tuple[Phase, str]:
    state, modules = runner.state, operator.converger.modules
    standing, reason = state.enablement.state, state.enablement.reason
    if standing is EnabledState.INVALID or state.error:
        return "Failed", state.error or reason
    if standing is EnabledState.UNDECIDED:
        return "Running" if reason.endswith("is running") else "Failed", reason
    if standing is EnabledState.WAITING:
        configured = operator.config.sections.get(state.name)
        undecided = (
            not state.module.problems and not (configured and configured.problem) and not operator.values.enabled
        )
        return "Waiting", (undecided and trouble(operator)) or reason
    if not state.enabled:
        return _phase_when_off(state, modules)
    if runner.hooks.error:
        return "Failed", runner.hooks.error
    if state.step:
        return "Running", runner.helm.waiting
    if state.due is None and state.succeeded:
        return "Ready", ""
    if required := unmet_requirement(state, modules):
        return "Waiting", f"it requires module {required.name}, which has not succeeded"
    if critical := critical_in_the_way(state, modules):
        return "Waiting", f"the critical module {critical.name} comes first, and has not succeeded"
    return "Waiting", trouble(operator) or "earlier modules come first"


def _phase_when_off(state: ModuleState, modules: Modules) -> tuple[Phase, str]:
    reason = state.enablement.reason
    if not state.present:
        return "Disabled", reason
    if state.leaving and (dependents := dependents_in_the_way(state, modules)):
        return "Disabled", f"{reason}; it is removed after {', '.join(other.name for other in dependents)}"
    if state.leaving or state.step is Step.DELETE:
        return "Running", f"being removed: {reason}"
    if state.enablement.state is EnabledState.DISABLED_KEEP_RELEASE:
        return "Disabled", f"{reason}; its release is left as it is"
    return "Disabled", "; ".join(filter(None, (reason, state.kept_because)))


def trouble(operator: Operator) -> str:
    """What is wrong with the operator as a whole, or with the global hooks or values."""
    configured = operator.config.sections.get(GLOBAL)
    refused = f"global config values are refused: {configured.problem}" if configured and configured.problem else ""
    causes = (operator.obstacle, operator.converger.error, operator.global_hooks.error, refused)
    return logs.masked(next(filter(None, causes), ""))
