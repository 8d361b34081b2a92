"""What every change of one release works with, and the way in which objects leave it."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from addon_operator.chart.manifests import Identity, Manifest
from addon_operator.chart.renderer import Renderer
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api
from addon_operator.kube.watches import Watches
from addon_operator.modules.catalog import Module
from addon_operator.release import keeping
from addon_operator.release.apply import Applier
from addon_operator.release.change import Action, Change, ObjectChange, change_of
from addon_operator.release.facts import CRD, NAMESPACE, ObjectFacts, Rules
from addon_operator.release.gate import Kept, Why
from addon_operator.release.live import for_each
from addon_operator.release.observe import Observer, OtherModules
from addon_operator.release.progress import Progress
from addon_operator.release.records import Records
from addon_operator.release.state import Release

_GONE_WITHIN_SECONDS = 60
_MOST_LOOKS = 5


@dataclass(frozen=True)
class Releases:
    """What the releases of all modules share."""

    api: Api
    renderer: Renderer
    records: Records


@dataclass
class Writer:
    api: Api
    watches: Watches
    records: Records
    release: Release
    module: Callable[[], Module]  # as it is this moment
    modules: OtherModules
    progress: Progress
    may_write: Callable[[], Awaitable[None]]  # returns while this operator holds the Lease

    @property
    def rules(self) -> Rules:
        return self.release.rules(self.module())

    def observer(self) -> Observer:
        return Observer(self.api, self.records, self.rules, self.modules)

    def applier(self, manifest: Manifest) -> Applier:
        return Applier(self.api, self.release.key, self.module().definition.drift_ignore, manifest.without_tests)

    async def label(self, labels: Mapping[str, str], annotations: Mapping[str, str] | None = None) -> None:
        """Sets these on the last revision's record."""
        history = self.release.history
        history[-1] = await self.records.label(history[-1], labels, annotations)


class Deletions:
    """Deletes what a change has planned to. The gate is asked again each time, and can only spare more."""

    def __init__(self, writer: Writer, facts: Sequence[ObjectFacts], planned: Change, why: Why) -> None:
        self._writer, self._facts, self._why = writer, facts, why
        self._doomed = {one.ref.identity: one for one in planned.of(Action.DELETE, Action.REPLACE)}
        self._kept = {one.ref.identity: one for one in planned.of(Action.KEEP)}
        self._others = planned.of(Action.CREATE, Action.UPDATE, Action.ADOPT)
        self._marked: set[Identity] = set()
        self._deleted: set[Identity] = set()

    @property
    def change(self) -> Change:
        """What has come of the plan."""
        doomed = [one for identity, one in self._doomed.items() if identity not in self._kept]
        return Change([*self._others, *doomed, *self._kept.values()])

    def leaving(self, kinds: Collection[tuple[str, str]] | None = None) -> set[Identity]:
        """The objects that are to be deleted for good: of these kinds, or all."""
        deleted = {identity for identity, one in self._doomed.items() if one.action is Action.DELETE}
        return {identity for identity in deleted if kinds is None or identity[:2] in kinds}

    async def finish(self) -> None:
        """Deletes all that leaves, and marks what stays."""
        last = self.leaving((CRD, NAMESPACE))  # these take all that is in them along, so they get a look of their own
        await self.delete(self.leaving() - last)
        await self.delete(last)
        await self.mark_kept()

    async def delete(self, which: Collection[Identity]) -> set[Identity]:
        """Deletes these of the objects, in the reverse of their order. Returns those that are deleted by now."""
        chosen = (self._doomed.keys() & which) - self._deleted
        if not chosen:
            return self._deleted
        api = self._writer.api
        for _ in range(_MOST_LOOKS):
            doomed = [one for one in await self._look_again() if one.ref.identity in chosen]
            for one in (one for one in doomed if one.facts.unread_owner and not self._writer.rules.delete_data):
                raise OperatorError(f"{one.ref.title} is not deleted yet, as {one.facts.unread_owner}")
            await self._writer.may_write()
            if any(one.owned_data for one in doomed):
                await self.mark_kept()
            if not await keeping.cut_loose(api, doomed, delete_data=self._writer.rules.delete_data):
                break
        else:
            owners = ", ".join(one.ref.title for one in doomed if one.owned_data)
            raise OperatorError(f"{owners} is not deleted, as something keeps making it the owner of data")
        for _, of_a_kind in groupby(reversed(doomed), key=lambda one: one.facts.kind):
            await for_each(of_a_kind, lambda one: keeping.delete(api, one))
        replaced = [one for one in doomed if one.action is Action.REPLACE]
        await for_each(replaced, lambda one: keeping.until_gone(api, one, _GONE_WITHIN_SECONDS))
        self._deleted |= {one.ref.identity for one in doomed}
        return self._deleted

    async def _look_again(self) -> list[ObjectChange]:
        observer = self._writer.observer()
        facts = [replace(one, immutable="") if one.ref.identity in self._deleted else one for one in self._facts]
        spared = {identity: Kept(one.reason, one.is_orphan) for identity, one in self._kept.items()}
        now = change_of(await observer.again(facts), observer.rules, self._why, spared)
        self._kept |= {one.ref.identity: one for one in now.of(Action.KEEP)}
        return now.of(Action.DELETE, Action.REPLACE)

    async def mark_kept(self) -> None:
        """Labels and lists what stays. That comes before the release lets go of it, so that no kill loses track."""
        orphans = [one for identity, one in self._kept.items() if one.is_orphan and identity not in self._marked]
        if orphans:
            writer = self._writer
            await writer.progress.keeping(orphans)
            await keeping.mark_orphans(writer.api, orphans, writer.module().name, writer.records.owner)
            self._marked |= {one.ref.identity for one in orphans}
