"""Keeps a follower for each ModuleSource, holds the modules of one that is deleted, and clears old revisions."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from addon_operator import logs
from addon_operator.config.saved import OF_SOURCE, outlines_in
from addon_operator.config.store import APPROVE, MODULE_SOURCES, Access
from addon_operator.documents.jsonio import Json
from addon_operator.errors import InvalidInput, OperatorError, suggestion
from addon_operator.modules.catalog import Catalog
from addon_operator.modules.source_directory import SourceDirectory, directories_of
from addon_operator.runtime.background import Changes, wait_and_clear
from addon_operator.runtime.loading import ModuleLoader
from addon_operator.runtime.services import Services
from addon_operator.runtime.sources.follower import Follower, Following
from addon_operator.sources.in_cluster import discard

START_PATIENCE_SECONDS = 10
_PAUSE_SECONDS = 0.1

log = logs.logger("sources")


class Followers:
    """`paths_in_use` gives the files of whatever runs or may be asked to, besides the modules' present ones."""

    def __init__(
        self, services: Services, loader: ModuleLoader, changed: Changes, paths_in_use: Callable[[], Iterable[Path]]
    ) -> None:
        self.by_name: dict[str, Follower] = {}
        self._shared = Following(services, loader, changed, self._poke_the_refused)
        self._loader, self._paths_in_use = loader, paths_in_use
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._news, self._turn = asyncio.Event(), asyncio.Lock()
        self._cannot_drop_from: Catalog | None = None
        changed.listeners.append(self._news.set)

    async def load(self) -> None:
        """The first load, in which each source has only its saved outline."""
        listing = await self._loader.config.store.listing(MODULE_SOURCES)
        served = await self._shared.services.api.discovery.served()
        if listing.access is Access.FORBIDDEN and served.has(MODULE_SOURCES):
            log.warn("ModuleSources are not followed, as the operator may not read them")
        await self._loader.reload(directories_of(listing.objects, outlines_in(self._loader.saver.states)))

    async def start(self) -> None:
        """Returns when each source has been tried once, so that a restart seldom holds a module."""
        await self._match()
        with suppress(TimeoutError):
            async with asyncio.timeout(START_PATIENCE_SECONDS):
                await self._shared.changed.until(lambda: all(one.last_check_ended for one in self.by_name.values()))

    async def run(self) -> None:
        while True:
            await self._match()
            async with self._turn:
                if self._loader.config.stored.module_sources.access is Access.PRESENT:
                    await self._drop_deleted()
            await self._clear_old_revisions()
            await wait_and_clear(self._news)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def find(self, name: str) -> Follower:
        await self._match()
        if name not in self.by_name:
            raise OperatorError(f"there is no ModuleSource {name!r}{suggestion(name, self.by_name)}")
        return self.by_name[name]

    async def _match(self) -> None:
        async with self._turn:
            objects = self._loader.config.stored.module_sources.objects
            await self._stop_outdated(objects)
            await self._mark_deleted(objects)
            self._start_missing(objects)

    async def _stop_outdated(self, objects: Mapping[str, Json]) -> None:
        for name, follower in list(self.by_name.items()):
            old, new = follower.object["metadata"], objects.get(name, {}).get("metadata", {})
            if name in self._tasks and (old["uid"], old["generation"]) != (new.get("uid"), new.get("generation")):
                self._tasks[name].cancel()  # a fetch from the old URL may hang for minutes
                await asyncio.wait([self._tasks.pop(name)])
            if old["uid"] != new.get("uid"):
                self.by_name.pop(name).end()
            elif old.get("annotations", {}).get(APPROVE) != new.get("annotations", {}).get(APPROVE):
                follower.object = objects[name]
                follower.poke()

    async def _mark_deleted(self, objects: Mapping[str, Json]) -> None:
        sources = self._loader.sources
        known = {name: sources.get(name) or SourceDirectory(name) for name in {*sources, *objects}}
        now = {name: replace(source, is_deleted=name not in objects) for name, source in known.items()}
        if changes := {name: source for name, source in now.items() if source != sources.get(name)}:
            await self._loader.reload(changes)

    def _start_missing(self, objects: Mapping[str, Json]) -> None:
        for name, object in objects.items():
            if name not in self.by_name:
                self.by_name[name] = Follower(object, self._shared)
            self.by_name[name].object = object
            if name not in self._tasks:
                background = self._shared.services.background
                self._tasks[name] = background.keep(f"Following ModuleSource {name}", self.by_name[name].run)

    def _poke_the_refused(self) -> None:
        """Their modules may require one that has just come."""
        for follower in self.by_name.values():
            follower.poke_if_refused()

    async def _drop_deleted(self) -> None:
        """When it holds no module any more."""
        loader = self._loader
        if not (deleted := {name for name, source in loader.sources.items() if source.is_deleted}):
            return
        holding = {s.name for runner in loader.runners if runner.state.present and (s := runner.state.module.source)}
        if loader.catalog.obstacle:  # the catalog may lack the source's modules
            holding |= {saved.source for saved in loader.saver.states.values() if saved.has_started}
        if (idle := deleted - holding) and loader.catalog is not self._cannot_drop_from:
            try:
                await loader.reload(dict.fromkeys(idle))
            except InvalidInput as error:
                self._cannot_drop_from = loader.catalog
                log.warn(f"The values of the deleted ModuleSource {min(idle)} stay in force", error=str(error))
                return
            for name in idle:
                loader.saver.update(OF_SOURCE + name, outline=None)

    async def _clear_old_revisions(self) -> None:
        old = self._shared.fetched - {source.fetched for source in self._loader.sources.values()}
        used = [*(runner.state.module.path for runner in self._loader.runners), *self._paths_in_use()] if old else []
        for directory in old:
            if not any(path.is_relative_to(directory) for path in used):
                self._shared.fetched.discard(directory)
                await discard(directory)
