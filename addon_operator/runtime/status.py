"""Each module's state in users' words, for `status`, ModuleConfigs, metrics and the status page."""

from dataclasses import dataclass
from typing import Literal

from addon_operator import logs
from addon_operator.modules.enabling import EnabledState
from addon_operator.runtime.lifecycle import Lifecycle
from addon_operator.runtime.operator import Operator
from addon_operator.runtime.plan import (
    Modules,
    Progress,
    Step,
    critical_in_the_way,
    dependents_in_the_way,
    unmet_requirement,
)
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
    return [status_of(operator, life) for life in operator.lives.values()]


def status_of(operator: Operator, life: Lifecycle) -> Status:
    m = life.m
    phase, message = _phase(operator, life)
    configured = operator.configuration.sections.get(m.name)
    notes = [message, m.verdict.warning if m.verdict.reason not in m.verdict.warning or not message else ""]
    if configured and configured.problem and configured.problem not in message:
        notes.append(f"its config values are refused, and the last good ones stay in force: {configured.problem}")
    if configured and configured.maintenance and m.enabled:
        notes.append("in maintenance, so its release is neither upgraded nor healed")
    notes += life.healer.drift.standing.values()
    records = operator.inventory.records_of(m.name)
    latest = life.helm.deployed.record if life.helm.deployed and m.step else records[-1] if records else None
    duration = None if life.seconds is None else round(life.seconds, 3)
    return Status(
        m.name, phase, logs.masked("; ".join(filter(None, notes))), latest.revision if latest else None, duration
    )


def _phase(operator: Operator, life: Lifecycle) -> tuple[Phase, str]:
    m, modules = life.m, operator.converger.modules
    standing, reason = m.verdict.standing, m.verdict.reason
    if standing is EnabledState.INVALID or m.error:
        return "Failed", m.error or reason
    if standing is EnabledState.UNDECIDED:
        return "Running" if reason.endswith("is running") else "Failed", reason
    if standing is EnabledState.WAITING:
        configured = operator.configuration.sections.get(m.name)
        undecided = not m.module.problems and not (configured and configured.problem) and not operator.values.enabled
        return "Waiting", (undecided and trouble(operator)) or reason
    if not m.enabled:
        return _phase_when_off(m, modules)
    if life.hooks.error:
        return "Failed", life.hooks.error
    if m.step:
        return "Running", life.helm.waiting
    if m.due is None and m.succeeded:
        return "Ready", ""
    if required := unmet_requirement(m, modules):
        return "Waiting", f"it requires module {required.name}, which has not succeeded"
    if critical := critical_in_the_way(m, modules):
        return "Waiting", f"the critical module {critical.name} comes first, and has not succeeded"
    return "Waiting", trouble(operator) or "earlier modules come first"


def _phase_when_off(m: Progress, modules: Modules) -> tuple[Phase, str]:
    reason = m.verdict.reason
    if not m.present:
        return "Disabled", reason
    if m.leaving and (dependents := dependents_in_the_way(m, modules)):
        return "Disabled", f"{reason}; it is removed after {', '.join(other.name for other in dependents)}"
    if m.leaving or m.step is Step.DELETE:
        return "Running", f"being removed: {reason}"
    if m.verdict.standing is EnabledState.DISABLED_KEEP_RELEASE:
        return "Disabled", f"{reason}; its release is left as it is"
    return "Disabled", "; ".join(filter(None, (reason, m.kept_because)))


def trouble(operator: Operator) -> str:
    """What is wrong with the operator as a whole, or with the global hooks or values."""
    configured = operator.configuration.sections.get(GLOBAL)
    refused = f"global config values are refused: {configured.problem}" if configured and configured.problem else ""
    causes = (operator.obstacle, operator.converger.error, operator.global_hooks.error, refused)
    return logs.masked(next(filter(None, causes), ""))
