"""The steps that an install, an upgrade, a rollback and an uninstall of one release have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from addon_operator.chart.helm import Helm
from addon_operator.chart.manifests import Ref, ref_of
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api
from addon_operator.release import fields, keeping
from addon_operator.release.change import Action, Change, ObjectChange, change_of
from addon_operator.release.facts import ObjectFacts, Rules
from addon_operator.release.gate import Why
from addon_operator.release.helm_hooks import HelmHooks
from addon_operator.release.live import for_each, get_live, located
from addon_operator.release.observe import Observer, OtherModules, Recorded
from addon_operator.release.progress import Progress
from addon_operator.release.records import UNCHECKED, Records
from addon_operator.release.shields import Shield, Shields
from addon_operator.release.state import Release

_GONE_WITHIN_SECONDS = 60
_MOST_LOOKS = 5


class Refused(OperatorError):
    """The change was not begun."""


@dataclass
class Writer:
    api: Api
    helm: Helm
    records: Records
    release: Release
    module: str
    rules: Rules
    drift_ignore: Sequence[str]
    modules: OtherModules
    progress: Progress
    shields: Shields

    def observer(self) -> Observer:
        return Observer(self.api, self.records, self.rules, self.modules)

    async def observe(self, recorded: Recorded, wanted: Sequence[Json]) -> list[ObjectFacts]:
        return await self.observer().facts(recorded, wanted)

    def change_of(self, facts: Sequence[ObjectFacts], why: Why) -> Change:
        return change_of(facts, self.observer().rules, why)

    async def keep_data(self, change: Change, facts: Sequence[ObjectFacts], why: Why) -> Change:
        """Marks what stays and cuts it loose from what goes, until another look finds no more. Returns that change."""
        labels = keeping.orphan_labels(self.module, self.records.owner)
        listed: dict[Ref, ObjectChange] = {}
        for _ in range(_MOST_LOOKS):
            await keeping.mark_orphans(self.api, change, labels, self.progress)
            listed |= {kept.ref: kept for kept in change.of(Action.KEEP) if kept.facts.recorded is None}
            if not await keeping.cut_loose(self.api, change, delete_data=self.rules.delete_data):
                return Change([*(one for one in change.objects if one.ref not in listed), *listed.values()])
            going = {doomed.ref for doomed in change.of(Action.DELETE, Action.REPLACE)}
            facts = [replace(f, live=await get_live(self.api, f.ref)) if f.ref in going else f for f in facts]
            facts = await self.observer().with_use(facts, lambda f: f.wanted is None or bool(f.immutable), len(facts))
            change = self.change_of(facts, why)
        owners = ", ".join(doomed.ref.title for doomed in change.objects if doomed.owned_data)
        raise OperatorError(f"{owners} is not deleted, as something keeps making it the owner of data")

    async def protect(self, change: Change, facts: Sequence[ObjectFacts], why: Why, shield: Shield) -> Change:
        """Before an upgrade or a rollback. Raises if the change is refused."""
        if change.refusals:
            raise Refused("; ".join(change.refusals[:5]))
        change = await self.keep_data(change, facts, why)
        await self.shields.put_on(shield, change)
        return change

    async def clear_the_way(self, change: Change, facts: Sequence[ObjectFacts]) -> None:
        """Of what Helm's patches would fail on."""
        await for_each(change.of(Action.REPLACE), self._delete_and_wait)
        patched = (one for one in facts if one.live and not one.immutable)
        await for_each(patched, lambda one: fields.clear_the_way(self.api, one, self.drift_ignore))

    async def _delete_and_wait(self, replaced: ObjectChange) -> None:
        ref, uid = replaced.ref, replaced.facts.live["metadata"]["uid"]
        await keeping.delete(self.api, replaced, "Orphan" if ref.kind == "StatefulSet" else "Background")
        for _ in range(_GONE_WITHIN_SECONDS * 5):
            if not (live := await get_live(self.api, ref)) or live["metadata"]["uid"] != uid:
                return
            await asyncio.sleep(0.2)
        raise OperatorError(f"{ref.title} is to be replaced, but is still terminating")

    async def check_objects(self, objects: Sequence[Json]) -> None:
        """What is left when helm has ended: taking back kept objects, and mending the fields that its patch missed."""

        served = await self.api.discovery.served()

        async def check(wanted: Json) -> None:
            ref = located(served, ref_of(wanted, self.release.key.namespace))
            if live := await get_live(self.api, ref):
                if fields.may_be_missed(ref, wanted):
                    await fields.mend(self.api, ref, wanted, live, self.drift_ignore)
                if keeping.is_marked(live):
                    await self.shields.take_back([ref], wanted)

        await for_each(objects, check)
        await self.label({UNCHECKED: ""})

    async def run_helm(
        self,
        command: str,
        *arguments: str,
        is_outdated: Callable[[Ref], Awaitable[bool]] | None = None,
        tidy: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Every helm command that writes comes through here. Afterwards the release's history is current.

        Raises Superseded if helm waits for a hook that `is_outdated`. `tidy` follows whether or not helm succeeds.
        """
        release = self.release
        revision = (release.latest.revision if release.latest else 0) + (command != "uninstall")
        expected = not self.helm.prunes(len(release.history)) and command in ("install", "upgrade")
        with self.progress.writing():
            hooks = HelmHooks(self.records, release.key, revision, self.progress, is_outdated)
            try:
                await hooks.follow(
                    self.helm.change(command, release.key.namespace, *arguments, seems_busy=hooks.waits_for_none)
                )
            except Exception:
                await self._after_helm(expected=False, tidy=tidy)
                raise
            await self._after_helm(expected=expected, tidy=tidy)
        latest = release.latest
        # Helm exits 0 even if it could not write the outcome, so the record decides.
        if command != "uninstall" and not (latest and latest.status == "deployed" and latest.revision >= revision):
            raise OperatorError(
                f"helm ended, but the record of release {release.key} is {latest.status if latest else 'missing'}"
            )

    async def _after_helm(self, *, expected: bool, tidy: Callable[[], Awaitable[None]] | None) -> None:
        await (self.release.catch_up(upgraded=True) if expected else self.release.refresh())
        if tidy:
            await tidy()

    async def label(self, changes: Mapping[str, str], rejected_because: str = "") -> None:
        """The last revision's record."""
        history = self.release.history
        history[-1] = await self.records.label(history[-1], changes, rejected_because)
