"""Which module may do what next. Pure functions of how far each module has come.

Converges are numbered. A module that a converge has yet to run is `due` with that number, and may start when every
module of an earlier order has been tried in that converge or a later one. So a new converge can follow close behind
the last, and no stream of changes keeps the last module from its turn.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby

from addon_operator.modules.catalog import Module
from addon_operator.modules.enabling import EnabledState, Enablement

ALONE = 0  # due by itself, outside any converge and its order

# Looking up an enum's member is slow, and the plan asks about every module after every step.
_ENABLED, _DISABLED = EnabledState.ENABLED, EnabledState.DISABLED


class Step(Enum):
    PREPARE = auto()  # apply its CRDs
    ASK = auto()  # run its enabled script again
    RUN = auto()
    DELETE = auto()


@dataclass(eq=False)
class Progress:
    module: Module
    verdict: Enablement = field(default_factory=lambda: Enablement(EnabledState.WAITING, "the operator is starting"))
    present: bool = False  # it has a release, or its hooks have started
    kept_because: str = ""  # why it may not be uninstalled yet, though it is disabled
    prepared: bool = False
    due: int | None = None
    tried: int = 0
    succeeded: int = 0
    step: Step | None = None  # in progress
    failures: int = 0
    error: str = ""
    retry_at: float = 0

    @property
    def name(self) -> str:
        return self.module.name

    @property
    def enabled(self) -> bool:
        return self.verdict.standing is _ENABLED

    @property
    def leaving(self) -> bool:
        return self.present and self.verdict.standing is _DISABLED and not self.kept_because

    @property
    def to_be_asked(self) -> bool:
        return self.verdict.by_script and not self.enabled


Modules = Mapping[str, Progress]  # in running order


def retry_delay(failures: int) -> float:
    return float(min(2 ** min(failures - 1, 5), 30))


def next_steps(modules: Modules, now: float) -> list[tuple[Progress, Step]]:
    """CRDs come first, then deletions in reverse order, then runs. Whatever has failed once holds up nothing."""
    steps = [(m, Step.PREPARE) for m in modules.values() if not m.prepared and m.enabled]
    held = any(not m.failures for m, _ in steps)
    for _, same_order in groupby(_free_to_leave(modules), lambda m: m.module.order):
        group = list(same_order)
        steps += [(m, Step.DELETE) for m in group if not held or m.failures]
        held = held or any(not m.failures for m in group)
    steps += _turns(modules, ALONE if held else math.inf)
    return [(m, step) for m, step in steps if m.step is None and m.retry_at <= now]


def _free_to_leave(modules: Modules) -> list[Progress]:
    leaving = [m for m in modules.values() if m.present and m.verdict.standing is _DISABLED and m.leaving]
    if not leaving:
        return []
    needed = {name for m in modules.values() if m.module.definition.requires for name in _still_needs(m)}
    return [m for m in reversed(leaving) if m.module.name not in needed]


def _turns(modules: Modules, passed: float) -> Iterator[tuple[Progress, Step]]:
    """The modules whose order is reached. `passed` is the last converge that nothing before them holds up."""
    converges = {m.due for m in modules.values() if m.due}
    oldest, newest = min(converges, default=math.inf), max(converges, default=0)
    order, reached = None, passed
    for m in modules.values():
        if m.module.order != order:
            order, reached = m.module.order, passed
        if m.due is not None and m.due <= reached:
            if m.enabled and m.prepared and not unmet_requirement(m, modules):
                yield m, Step.RUN
            elif m.to_be_asked and not m.leaving:
                yield m, Step.ASK
        if passed >= oldest and m.succeeded < newest:  # else it makes no difference to any module that is due
            passed = min(passed, _passed(m, unmet_requirement(m, modules) is not None))


def _passed(m: Progress, waits_for_requirement: bool) -> float:
    """The last converge in which later orders need not wait for this module."""
    standing, critical = m.verdict.standing, m.module.definition.critical
    if standing in (EnabledState.INVALID, EnabledState.WAITING):
        return 0 if critical else math.inf
    if not (m.enabled or m.to_be_asked) or m.leaving:
        return math.inf
    if critical:
        return m.succeeded
    return math.inf if waits_for_requirement or (m.enabled and not m.prepared) else m.tried


def unmet_requirement(m: Progress, modules: Modules) -> Progress | None:
    for requirement in m.module.definition.requires if m.enabled else ():
        required = modules.get(requirement.name)
        if required and required.enabled and required.succeeded < max(m.due or 1, 1):
            return required
    return None


def critical_in_the_way(m: Progress, modules: Modules) -> Progress | None:
    earlier = (e for e in modules.values() if e.module.order < m.module.order and e.module.definition.critical)
    return next((e for e in earlier if _passed(e, False) < (m.due or 0)), None)


def dependents_in_the_way(m: Progress, modules: Modules) -> list[Progress]:
    """A required module is deleted last."""
    return [other for other in modules.values() if m.name in _still_needs(other)]


def _still_needs(m: Progress) -> list[str]:
    return [r.name for r in m.module.definition.requires if m.present and (m.leaving or not r.optional)]


def is_settled(m: Progress, modules: Modules, converge: int) -> bool:
    """Whether the module has done its part in a converge. `afterAll` and readiness wait for all to."""
    if m.verdict.standing in (
        EnabledState.INVALID,
        EnabledState.WAITING,
        EnabledState.UNDECIDED,
        EnabledState.SCRIPT_SAID_NO_ONCE,
    ):
        return False
    if m.leaving:
        return bool(dependents_in_the_way(m, modules))
    return m.succeeded >= converge if m.enabled or m.to_be_asked else True
