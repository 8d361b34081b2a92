"""An upgrade or a rollback deletes what it drops unless the live object says `keep`. Helm looks at that last of all.

So the mark must stay until helm has ended, even if another module adopts the object meanwhile and wants it off.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from addon_operator.chart.manifests import KEEP, Identity, Ref, annotations_of, labels_of
from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import Api
from addon_operator.release import keeping
from addon_operator.release.change import Action, Change
from addon_operator.release.facts import ADDED_KEEP, KEPT_FROM
from addon_operator.release.live import get_live, patch_metadata


@dataclass(eq=False)
class Shield:
    """Of one helm command."""

    objects: set[Identity] = field(default_factory=set)
    borrowed: list[Ref] = field(default_factory=list)  # others look after these, so their marks come off again
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Shields:
    def __init__(self, api: Api) -> None:
        self._api, self._turn = api, asyncio.Lock()
        self._in_use: list[Shield] = []

    @asynccontextmanager
    async def for_helm(self) -> AsyncIterator[Shield]:
        self._in_use.append(shield := Shield())
        try:
            yield shield
        finally:
            self._in_use.remove(shield)
            shield.ended.set()
            if not ((task := asyncio.current_task()) and task.cancelling()):
                await self.take_back(shield.borrowed, unless_kept=True)

    async def put_on(self, shield: Shield, change: Change) -> None:
        async with self._turn:
            shield.objects = {kept.ref.identity for kept in change.of(Action.KEEP)}
            for doomed in change.of(Action.DELETE):
                if not self._over(doomed.ref):
                    await keeping.unmark(self._api, doomed.ref, doomed.facts.live)
        for kept in (kept for kept in change.of(Action.KEEP) if kept.facts.recorded):
            if not KEEP.items() <= annotations_of(live := await get_live(self._api, kept.ref)).items():
                await patch_metadata(self._api, kept.ref, {"annotations": KEEP | {ADDED_KEEP: "true"}})
                shield.borrowed += [] if KEPT_FROM in labels_of(live) else [kept.ref]

    async def take_back(self, refs: Sequence[Ref], wanted: Json = None, *, unless_kept: bool = False) -> None:
        """Takes our marks off these objects, as soon as no helm relies on them.

        `unless_kept` is for another module's objects, which that module may have dropped and labelled meanwhile.
        """
        for ref in refs:
            while True:
                async with self._turn:
                    if not (shield := self._over(ref)):
                        live = await get_live(self._api, ref)
                        if not (unless_kept and KEPT_FROM in labels_of(live)):
                            await keeping.unmark(self._api, ref, live, wanted)
                        break
                await shield.ended.wait()

    def _over(self, ref: Ref) -> Shield | None:
        return next((shield for shield in self._in_use if ref.identity in shield.objects), None)
