"""The steps that an install, an upgrade, a rollback and an uninstall of one release have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.helm.program import Helm
from addon_operator.helm.release import helm_hooks, keeping
from addon_operator.helm.release.change import Change
from addon_operator.helm.release.facts import ObjectFacts, Rules
from addon_operator.helm.release.observe import CrdUser, Observer, Recorded
from addon_operator.helm.release.progress import Progress
from addon_operator.helm.release.records import Records
from addon_operator.helm.release.state import Release
from addon_operator.helm.render.manifests import Ref
from addon_operator.kube.api import Api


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
    crd_user: CrdUser
    progress: Progress
    _borrowed: list[Ref] = field(default_factory=list)

    def observer(self) -> Observer:
        return Observer(self.api, self.records, self.rules, self.crd_user)

    async def observe(self, recorded: Recorded, wanted: Sequence[Json]) -> list[ObjectFacts]:
        return await self.observer().facts(recorded, wanted)

    async def mark_orphans(self, change: Change) -> None:
        await keeping.mark_orphans(
            self.api, change, keeping.orphan_labels(self.module, self.records.owner), self.progress
        )

    async def protect(self, change: Change) -> None:
        """Before an upgrade or a rollback. Raises if the change is refused."""
        if change.refusals:
            raise Refused("; ".join(change.refusals[:5]))
        await self.mark_orphans(change)
        self._borrowed += await keeping.shield(self.api, change)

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
            work = asyncio.ensure_future(self.helm.change(command, release.key.namespace, *arguments))
            try:
                await helm_hooks.follow(work, self.api, self.records, release.key, revision, self.progress, is_outdated)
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
        await keeping.take_back(self.api, self._borrowed)
        self._borrowed.clear()
        if tidy:
            await tidy()

    async def label(self, changes: Mapping[str, str], rejected_because: str = "") -> None:
        """The last revision's record."""
        history = self.release.history
        history[-1] = await self.records.label(history[-1], changes, rejected_because)
