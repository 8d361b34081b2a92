"""The operator's status at one moment, for `status`, ModuleConfigs, metrics and the status page. Plain data."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Literal

from addon_operator.config.saved import Pause
from addon_operator.documents.jsonio import Json

Phase = Literal["Ready", "Running", "Waiting", "Paused", "Failed", "Disabled"]
PHASES: tuple[Phase, ...] = ("Ready", "Running", "Waiting", "Paused", "Failed", "Disabled")


@dataclass(frozen=True)
class ModuleStatus:
    name: str
    phase: Phase
    reason: str  # one word for programs; `message` is for people
    message: str
    revision: int | None = None
    duration: float | None = None  # of its last run, in seconds
    health: str = "Unknown"
    health_message: str = ""
    chart: str | None = None  # the name of the deployed one
    chart_version: str | None = None
    last_change: str | None = None  # when its last revision was made
    pause: Pause | None = None


@dataclass(frozen=True)
class GoneModule:
    """A release that has no module, and has not been purged."""

    name: str
    namespace: str
    message: str


@dataclass(frozen=True)
class KeptObject:
    module: str
    kind: str
    namespace: str
    name: str


@dataclass(frozen=True)
class SourceStatus:
    name: str
    ready: bool
    reason: str
    message: str
    approval: str
    revision: str  # the one in force
    available: str  # a newer one that waits for approval, or was refused


@dataclass(frozen=True)
class OperatorStatus:
    ready: bool
    converging: bool
    reason: str  # of what is wrong with the operator as a whole, or with the global hooks or values
    message: str
    modules: tuple[ModuleStatus, ...]
    gone: tuple[GoneModule, ...]
    kept: tuple[KeptObject, ...]
    sources: tuple[SourceStatus, ...]


def as_json(status: OperatorStatus | ModuleStatus | SourceStatus) -> dict[str, Json]:
    def plain(value: Any) -> Json:
        if isinstance(value, Pause):
            return {"reason": value.reason, "since": value.since, "until": value.until}
        return list(value) if isinstance(value, tuple) else value

    def in_camel_case(pairs: list[tuple[str, Any]]) -> dict[str, Json]:
        return {re.sub("_(.)", lambda found: found[1].upper(), key): plain(value) for key, value in pairs}

    return asdict(status, dict_factory=in_camel_case)
