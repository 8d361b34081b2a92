"""Takes up the modules' files, at the start and when they have changed. A load happens whole or not at all."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from addon_operator import logs
from addon_operator.errors import OperatorError, describe
from addon_operator.kube.api import ApiError
from addon_operator.modules.catalog import Catalog, Module
from addon_operator.modules.sources import Directories
from addon_operator.runtime.config_sync import ConfigSync
from addon_operator.runtime.converge.steps import ModuleState, StepRunner
from addon_operator.runtime.inventory import Inventory
from addon_operator.runtime.lifecycle.enabling import Enabling
from addon_operator.runtime.lifecycle.modules import ModuleRunners
from addon_operator.runtime.saving import Saver
from addon_operator.runtime.triggers import Triggers
from addon_operator.values.keys import GLOBAL
from addon_operator.values.store import ValuesStore

_LOOK_EVERY_SECONDS = 3

log = logs.logger("operator")


@dataclass
class ModuleLoader:
    source: Directories
    inventory: Inventory
    config: ConfigSync
    values: ValuesStore
    saver: Saver
    enabling: Enabling
    runners: ModuleRunners
    triggers: Triggers
    runner_for: Callable[[ModuleState], StepRunner]
    catalog: Catalog = field(default_factory=Catalog)
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def read(self) -> Catalog:
        return await asyncio.to_thread(self.source.read)

    async def reload(self) -> None:
        """If a file that all modules share is invalid this raises, and nothing changes."""
        async with self._turn:
            await self.take(await self.read())

    async def take(self, catalog: Catalog) -> None:
        await self.inventory.survey(catalog)
        known = [runner.state.name for runner in self.runners]
        modules = [*catalog.modules, *self.inventory.gone_from(catalog, known, self.saver.states)]
        sections = {GLOBAL: catalog.global_section} | {module.name: module.section for module in modules}
        await self.config.take_sections(sections, along_with=lambda: self._swap(catalog, modules))

    def _swap(self, catalog: Catalog, modules: list[Module]) -> None:
        """With no `await`, so that nobody sees half of it. The converge then stops and starts modules."""
        for warning in catalog.warnings:
            if str(warning) not in map(str, self.catalog.warnings):
                log.warn(str(warning))
        self.catalog, self.enabling.purge_blocker = catalog, catalog.purge_blocker or ""
        self.inventory.take(modules)
        for name in self.saver.states.keys() - self.values.sections.keys():
            self.saver.update(name, last_run={})  # the answer of a script whose module never ran, and is gone
        self.values.namespaces = None
        if any(module.definition.namespace for module in catalog.modules):
            self.values.namespaces = {m.name: self.inventory.release_of(m.name).key.namespace for m in catalog.modules}
        self.triggers.modules_loaded(modules, self.runner_for)
        for runner in self.runners:
            if runner.hooks.is_of((module := runner.state.module).revision):
                runner.hooks.follow(module.revision, module.path)

    async def follow_swaps(self) -> None:
        unloaded = False
        while True:
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            if unloaded or self.source.is_swapped():
                log.info("The modules' files have been replaced; loading them")
                try:
                    await self.reload()
                    unloaded = False
                except (OperatorError, OSError) as error:
                    unloaded = isinstance(error, ApiError)
                    log.error("The new files are not loaded", error=describe(error))
