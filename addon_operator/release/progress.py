"""What the work on a release reports to whoever asked for it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from addon_operator.chart.inputs import Inputs
from addon_operator.documents.paths import Steps
from addon_operator.release.change import Change, ObjectChange
from addon_operator.release.records import ChartVersion, Record
from addon_operator.release.state import Release


@dataclass(frozen=True)
class NewRevision:
    """One that is about to be made."""

    release: Release
    command: Literal["install", "upgrade", "rollback"]
    change: Change
    chart: ChartVersion
    made_from: Inputs | Record  # a rollback's target
    former: Record | None  # the revision that the next two compare with
    former_chart: ChartVersion | None
    changed_values: Sequence[Steps]
    why: str = ""  # if the cause is not that of the module's run


class Progress(Protocol):
    def timed(self, operation: str) -> AbstractContextManager[None]: ...

    def writing(self) -> AbstractContextManager[None]:
        """Stopping meanwhile would leave the release half done."""

    def making(self, new: NewRevision) -> AbstractContextManager[None]:
        """At its end, the release's history is current."""

    def taking_as_it_is(self, record: Record) -> None:
        """Someone else made this revision, and it is about to get our labels."""

    def waiting_for(self, what: str) -> None: ...

    async def keeping(self, orphans: Sequence[ObjectChange]) -> None:
        """These objects are about to be kept. Returns when that would outlast a kill."""
