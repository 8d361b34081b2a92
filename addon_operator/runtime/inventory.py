"""Which releases are ours, which module each belongs to, and purging those that belong to none."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial

from addon_operator import logs
from addon_operator.config.store import ALLOW_DISABLING
from addon_operator.errors import describe
from addon_operator.helm.release.records import CONFIRM_DISABLING, TAKEN_OVER, Record
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.modules.catalog import Catalog, Module
from addon_operator.runtime.services import Services

PURGE_PATIENCE_SECONDS = 30  # then modules start, although an uninstall is still waiting for its chart's hooks

log = logs.logger("releases")


class Inventory:
    def __init__(self, services: Services, allowed_to_disable: Callable[[], Collection[str]]) -> None:
        self.releases: dict[ReleaseKey, Record] = {}  # the last revision of each
        self._services, self._allowed_to_disable = services, allowed_to_disable
        self._places: dict[str, ReleaseKey] = {}
        self._former_places: dict[str, list[ReleaseKey]] = {}
        self._abandoned: dict[ReleaseKey, str] = {}  # with the last reason to spare it
        self._purge_blocker: str | None = None

    async def survey(self, catalog: Catalog) -> None:
        own = self._services.settings.namespace
        namespaces = {module.definition.namespace or own for module in catalog.modules}
        self.releases, refusal = await self._services.releases.records.survey(namespaces)
        if refusal and not self._places:
            log.warn("Releases are looked for only in the modules' own namespaces", error=str(refusal))
        names = {module.name for module in catalog.modules}
        self._places = {module.name: self._choose_place(module, names) for module in catalog.modules}
        self._former_places, self._abandoned, self._purge_blocker = {}, {}, catalog.purge_blocker
        for place in sorted(self.releases.keys() - {*self._places.values()}, key=lambda p: p.name, reverse=True):
            if place.name in names:
                self._former_places.setdefault(place.name, []).append(place)
            else:
                self._abandoned[place] = ""

    def _choose_place(self, module: Module, names: set[str]) -> ReleaseKey:
        """The Go operator ignores module.yaml, so what it says must not move a release that the Go operator made."""
        own = self._services.settings.namespace
        wanted = ReleaseKey(module.definition.namespace or own, module.name)
        for name in (module.name, *({module.folder_name} - names)):
            if (record := self.releases.get(ReleaseKey(own, name))) and record.from_go:
                if record.place != wanted:
                    stays = f"Release {record.place} stays where the Go operator made it, and not at {wanted}"
                    log.warn(f"{stays}; to move it, remove its label {TAKEN_OVER} and restart", module=module.name)
                return record.place
        return wanted

    def place_of(self, module: str) -> ReleaseKey:
        return self._places[module]

    def former_places(self, module: str) -> list[ReleaseKey]:
        return [place for place in self._former_places.get(module, ()) if place in self.releases]

    def records_of(self, module: str) -> list[Record]:
        places = [*self.former_places(module), self._places[module]]
        return [self.releases[place] for place in places if place in self.releases]

    def note(self, place: ReleaseKey, latest: Record | None) -> None:
        if latest and self._services.releases.records.is_ours(latest):
            self.releases[place] = latest
        else:
            self.releases.pop(place, None)

    def confirmation_missing(self, name: str, records: Collection[Record], *, asked_for: bool = False) -> str:
        """Why these releases may not be uninstalled, or nothing. `asked_for` is what module.yaml says now."""
        needed = asked_for or any(record.labels.get(CONFIRM_DISABLING) == "true" for record in records)
        if not needed or name in self._allowed_to_disable():
            return ""
        return f"uninstalling it needs confirmation: add {name} to the ConfigMap's annotation {ALLOW_DISABLING}"

    async def history(self, place: ReleaseKey) -> list[Record]:
        """As the cluster has it now; empty unless the release is ours."""
        history = await self._services.releases.records.history(place)
        self.note(place, history[-1] if history else None)
        return history if place in self.releases else []

    async def uninstall(self, place: ReleaseKey) -> None:
        if history := await self.history(place):
            await self._services.releases.uninstall(history)
            self.note(place, None)

    async def purge(self) -> None:
        doomed = []
        for place, told in list(self._abandoned.items()):
            if reason := self._why_spared(place):
                if reason != told:
                    log.warn(f"Release {place} has no module, but stays: {reason}")
                self._abandoned[place] = reason
            else:
                doomed.append(place)
                del self._abandoned[place]
        if doomed:
            with self._services.timeline.span(None, "helm", "purge"):
                purging = self._services.background.keep("Purging", lambda: self._purge(doomed))
                await asyncio.wait([purging], timeout=PURGE_PATIENCE_SECONDS)

    def _why_spared(self, place: ReleaseKey) -> str:
        if place.name == self._services.settings.helm_ignore_release:
            return "--helm-ignore-release names it"
        return self._purge_blocker or self.confirmation_missing(place.name, [self.releases[place]])

    async def _purge(self, places: list[ReleaseKey]) -> None:
        for place in places:
            log.info(f"Purging release {place}, which has no module")
            try:
                await self.uninstall(place)
            except Exception as error:
                log.error(f"Release {place} could not be purged; trying again", error=describe(error))
                self._services.background.keep(f"Purging release {place}", partial(self._purge_again, place))

    async def _purge_again(self, place: ReleaseKey) -> None:
        if place not in self._places.values():  # a reload may have brought its module back
            await self.uninstall(place)
