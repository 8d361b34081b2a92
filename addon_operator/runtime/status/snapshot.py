"""The operator's status at one moment, for `status`, ModuleConfigs, metrics and the status page. Plain data."""

from dataclasses import dataclass
from typing import Literal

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
class OperatorStatus:
    ready: bool
    converging: bool
    reason: str  # of what is wrong with the operator as a whole, or with the global hooks or values
    message: str
    modules: tuple[ModuleStatus, ...]
    gone: tuple[GoneModule, ...]
    kept: tuple[KeptObject, ...]
