"""Says which of a chart's hooks helm is waiting for, and stops a helm that waits for one that is no longer wanted."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from addon_operator import logs
from addon_operator.chart.helm import HelmFailed
from addon_operator.chart.inputs import ReleaseKey
from addon_operator.chart.manifests import Ref, ref_of
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.pods import has_started
from addon_operator.release.diagnosis import Diagnosis, diagnose, parts_of
from addon_operator.release.live import get_live
from addon_operator.release.progress import Progress
from addon_operator.release.records import Record, Records
from addon_operator.release.wait import Superseded

_LOOK_EVERY_SECONDS = 2

log = logs.logger("helm")


async def unfinished_hook(records: Records, record: Record) -> tuple[Ref, Json] | None:
    """The Job or pod that helm waits for in this revision, or that has failed, if it still exists."""
    for hook in (await records.contents(record)).unfinished_hooks:
        ref = ref_of(hook, record.namespace)
        if ref.kind in ("Job", "Pod") and (live := await get_live(records.api, ref)):
            return ref, live
    return None


@dataclass
class HelmHooks:
    """Those of one revision, during one helm command."""

    records: Records
    release: ReleaseKey
    revision: int
    progress: Progress
    is_outdated: Callable[[Ref], Awaitable[bool]] | None = None
    _told: set[str] = field(default_factory=set)
    _is_waiting: bool = False

    def waits_for_none(self) -> bool:
        return not self._is_waiting

    async def follow(self, command: Awaitable[None]) -> None:
        """Returns or raises as `command` does, unless it has to stop that: then it raises Superseded."""
        work = asyncio.ensure_future(command)
        watching = asyncio.create_task(self._until_in_vain(), name=f"hooks of {self.release}")
        try:
            await asyncio.wait([work, watching], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            watching.result()
            raise Superseded
        except HelmFailed as error:
            with suppress(OperatorError):
                if (found := await self._look()) and found[2].said:
                    error.args = ("; ".join([str(error), *found[2].said[:3]]),)
            raise
        finally:
            work.cancel()
            watching.cancel()
            await asyncio.wait([work, watching])
            self.progress.waiting_for("")

    async def _until_in_vain(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            with suppress(OperatorError):  # what cannot be found out stops nothing
                if await self._is_waiting_in_vain():
                    return

    async def _is_waiting_in_vain(self) -> bool:
        self._is_waiting = (found := await self._look()) is not None
        if not found:
            self.progress.waiting_for("")
            return False
        (ref, live, clues), api = found, self.records.api
        self.progress.waiting_for(
            "; ".join([f"Helm waits for its hook, the {ref.title}, to complete", *clues.said[:3]])
        )
        if not (self.is_outdated and await self.is_outdated(ref)):
            return False
        # Asked last, since rendering takes time. A migration is never cut short.
        pods = [await get_live(api, ref)] if ref.kind == "Pod" else await parts_of(api, live)
        return not any(map(has_started, filter(None, pods)))

    async def _look(self) -> tuple[Ref, Json, Diagnosis] | None:
        record = await self.records.record(self.release, self.revision)
        if not (record and (found := await unfinished_hook(self.records, record))):
            return None
        clues = await diagnose(self.records.api, found[1], record.created)
        for line in (*clues.said, *clues.output):
            if line not in self._told:
                self._told.add(line)
                log.warn(f"Helm's hook {found[0].title}: {line}")
        return *found, clues
