"""How the work on a module's release goes, for its status, its metrics, its history and the list of kept objects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from addon_operator.release.change import ObjectChange
from addon_operator.release.progress import NewRevision
from addon_operator.release.records import Record
from addon_operator.runtime.kept import KeptObjects
from addon_operator.runtime.lifecycle.history import History
from addon_operator.runtime.telemetry.causes import STARTUP, Cause
from addon_operator.runtime.telemetry.metrics import Metrics
from addon_operator.runtime.telemetry.timeline import Timeline


@dataclass
class ModuleProgress:
    """Hears how the work on a module's release goes."""

    module: str
    kept: KeptObjects
    metrics: Metrics
    timeline: Timeline
    changed: Callable[[], None]
    history: History
    cause: Cause = field(default_factory=lambda: Cause(STARTUP))  # of the present run
    waiting: str = ""  # for which workloads or which of the chart's hooks
    is_writing: bool = False

    @contextmanager
    def timed(self, operation: str) -> Iterator[None]:
        with (
            self.metrics.timed("helm_operation_seconds", self.module, self.cause.activation, operation),
            self.timeline.span(self.module, "helm", operation),
        ):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.is_writing = True
        try:
            yield
        finally:
            self.is_writing = False

    def making(self, new: NewRevision) -> AbstractContextManager[None]:
        return self.history.making(new, self.cause)

    def taking_as_it_is(self, record: Record) -> None:
        self.history.taken_as_it_is(record)

    def waiting_for(self, what: str) -> None:
        if what != self.waiting:
            self.waiting = what
            self.changed()

    async def keeping(self, orphans: Sequence[ObjectChange]) -> None:
        await self.kept.add(self.module, orphans)
