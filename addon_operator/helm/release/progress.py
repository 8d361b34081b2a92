"""What the work on a release reports to whoever asked for it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from addon_operator.helm.release.change import ObjectChange


class Progress(Protocol):
    def timed(self, operation: str) -> AbstractContextManager[None]: ...

    def writing(self) -> AbstractContextManager[None]:
        """Stopping meanwhile would leave the release half done."""

    def waiting_for(self, what: str) -> None: ...

    async def keeping(self, orphans: Sequence[ObjectChange]) -> None:
        """These objects are about to be kept. Returns when that would outlast a kill."""
