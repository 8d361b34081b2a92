"""Puts the parts together, and says what each change sets off."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from addon_operator import logs
from addon_operator.documents.jsonio import same
from addon_operator.errors import OperatorError
from addon_operator.helm.chart.crd_files import Shipped
from addon_operator.kube.api import ApiError
from addon_operator.kube.transport import retry_forever
from addon_operator.modules.catalog import Catalog, Module, discover
from addon_operator.modules.enabling import Candidate, EnabledState, Enablement, ScriptAnswer, before_script
from addon_operator.runtime.background import wait_and_clear
from addon_operator.runtime.causes import Cause
from addon_operator.runtime.configuration import Configuration
from addon_operator.runtime.converge import Converger
from addon_operator.runtime.hook_runs import Call, Changed, Runner
from addon_operator.runtime.hook_sets import HookSet
from addon_operator.runtime.inventory import Inventory
from addon_operator.runtime.lifecycle import Lifecycle, Surroundings
from addon_operator.runtime.lookouts import Lookouts
from addon_operator.runtime.plan import Progress, Step, retry_delay
from addon_operator.runtime.queues import NamedQueues, Queue
from addon_operator.runtime.services import Services
from addon_operator.runtime.shipped_crds import is_watched_by
from addon_operator.runtime.webhooks import Webhooks
from addon_operator.values.keys import GLOBAL
from addon_operator.values.view import Files

_OFF = (EnabledState.DISABLED, EnabledState.DISABLED_KEEP_RELEASE)

log = logs.logger("operator")


class Operator:
    """The `World` of the converger."""

    def __init__(self, services: Services) -> None:
        self.services, self.settings, self.values = services, services.settings, services.values
        self.catalog = Catalog()
        self.lives: dict[str, Lifecycle] = {}
        self.listeners: list[Callable[[], None]] = []  # told whenever a status may have changed
        self.obstacle = "the operator is starting"  # why the first converge has not begun
        self.converger = Converger(self, {})
        self.converger.listeners.append(self._changed)
        self.configuration = Configuration(services, self._configuration_edited, self._changed)
        self.runner = Runner(services, self.configuration, self._hook_changed_values)
        self.queues, self.lane = NamedQueues(self._changed), Queue("main", retry_delay, self._changed)
        self.global_hooks = HookSet(None, self.settings.global_hooks_dir, self.lane, self.queues, self.runner)
        self.inventory = Inventory(services, lambda: self.configuration.stored.allowed_to_disable)
        self.webhooks = Webhooks(services, self.configuration)
        self.listeners += [
            self.webhooks.notice_module_configs,
            partial(self.webhooks.drop_inherited, self._will_not_run),
        ]
        self._surroundings = Surroundings(
            services,
            self.configuration,
            self.converger,
            self.runner,
            self.queues,
            self.inventory,
            Lookouts(services.watches),
            self.webhooks,
            asyncio.Lock(),
            self._needs_crd,
            self._changed,
        )
        self._kubernetes = ""

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()

    def hook_sets(self) -> list[HookSet]:
        return [self.global_hooks, *(life.hooks for life in self.lives.values())]

    def life_of(self, name: str) -> Lifecycle:
        return self.lives[self.catalog.find(name).name]

    async def run(self, restore_signal_handlers: Callable[[], None]) -> None:
        """Until cancelled. Raises if the operator cannot start."""
        services, configuration = self.services, self.configuration
        catalog = await asyncio.to_thread(discover, self.settings)
        await _together(
            services.releases.renderer.helm.major(),
            self.global_hooks.load(),
            retry_forever(self._read_version),
            retry_forever(partial(self.inventory.survey, catalog)),
        )
        self.take_catalog(catalog)
        await retry_forever(configuration.refresh)
        await retry_forever(partial(self.webhooks.start, self._may_serve_webhooks()))
        if configuration.stored.config_map is None and not self.inventory.releases:
            await self._create_config_map()
        services.background.keep("Reading config values", partial(configuration.follow, restore_signal_handlers))
        await self._wait_for_configuration()
        await self.converger.run()

    async def _read_version(self) -> None:
        self._kubernetes = (await self.services.api.discovery.refresh()).version

    def take_catalog(self, catalog: Catalog) -> None:
        """Modules that are running already go on, with their patches."""
        for warning in catalog.warnings:
            if warning not in self.catalog.warnings:
                log.warn(warning)
        self.catalog, values = catalog, self.values
        sections = {GLOBAL: catalog.global_section} | {module.name: module.section for module in catalog.modules}
        for name, section in sections.items():
            known = values.sections.get(name)
            values.put(name, section.with_config(known.config).with_patches_of(known) if known else section)
        values.sections = {name: values.sections[name] for name in sections}
        if any(module.definition.namespace for module in catalog.modules):
            values.namespaces = {m.name: self.inventory.place_of(m.name).namespace for m in catalog.modules}
        else:
            values.namespaces = None
        self.lives = {module.name: self._life_for(module) for module in catalog.modules}
        self.converger.modules.clear()
        self.converger.modules.update({name: life.m for name, life in self.lives.items()})

    def _life_for(self, module: Module) -> Lifecycle:
        if life := self.lives.get(module.name):
            life.m.module = module
            return life
        return Lifecycle(Progress(module, present=bool(self.inventory.records_of(module.name))), self._surroundings)

    def _may_serve_webhooks(self) -> dict[str | None, HookSet]:
        return {h.module: h for h in self.hook_sets() if not (h.module and self._will_not_run(h.module))}

    def _will_not_run(self, name: str) -> bool:
        """Config values can tell before any converge. A module whose uninstall awaits confirmation is still in use."""
        configured, life = self.configuration.sections.get(name), self.lives.get(name)
        if not (configured and life):
            return False
        m = life.m
        is_off = configured.enabled is False or (m.verdict.standing in _OFF and not (m.prepared or m.leaving))
        return is_off and not self.confirmation_missing(m)

    async def _create_config_map(self) -> None:
        try:
            await retry_forever(self.configuration.store.create_config_map)
        except ApiError as error:
            name = f"{self.settings.namespace}/{self.settings.config_map}"
            raise OperatorError(f"cannot create ConfigMap {name}: {error}") from None
        await retry_forever(self.configuration.refresh)

    async def _wait_for_configuration(self) -> None:
        news = asyncio.Event()
        self.listeners.append(news.set)
        while obstacle := self.configuration.obstacle:
            if obstacle != self.obstacle:
                self.obstacle = obstacle
                log.error("The operator waits", error=obstacle)
                self._changed()
            await wait_and_clear(news)
        self.listeners.remove(news.set)
        self.obstacle = ""

    async def close(self, grace: float) -> None:
        """A helm that is changing a release gets `grace` seconds to finish. Everything else stops at once."""
        for hooks in self.hook_sets():
            hooks.dismiss()
        await self.converger.scripts.close()
        await self.converger.lanes.close(lambda m: m.name in self.lives and self.lives[m.name].helm.writing, grace)
        await self.webhooks.close()
        self.global_hooks.stop()
        queues = (self.lane, *self.queues.by_name.values())
        await asyncio.gather(*(life.close() for life in self.lives.values()), *(queue.close() for queue in queues))

    # Triggers

    def _configuration_edited(self, sections: set[str]) -> None:
        cause = Cause("KubeConfigChanged")
        self.converger.configuration_changed(cause)
        if GLOBAL in sections:
            self._shared_values_changed()
            self.converger.converge(cause, from_the_start=True)
        for name in sections & self.lives.keys():
            self._module_values_changed(name, cause)
        for name, life in self.lives.items():
            if life.m.failures and self.inventory.former_places(name):  # the edit may be its confirmation
                self.converger.lanes.run_alone(name, cause)

    def _hook_changed_values(self, call: Call, changed: Changed) -> None:
        name = call.hook.module
        if changed.flags:
            self.converger.decide_again(call.as_cause("DynamicEnabledChanged"))
        shared = changed.public or (changed.own and not name)
        if shared and not call.in_lifecycle:
            self._shared_values_changed()
            self.converger.converge(call.as_cause("GlobalValuesChanged"))
        elif shared and name:  # modules that ran before this one have not seen what it publishes
            self.converger.follow_up(call.as_cause("GlobalValuesChanged"), [str(call.hook.path)])
        if changed.own and name in self.lives and not call.in_lifecycle:
            cause = call.as_cause("ModuleValuesChanged")
            if self.lives[name].m.module.script:
                self.converger.decide_again(cause)
            self._module_values_changed(name, cause)

    def _shared_values_changed(self) -> None:
        self.global_hooks.hurry()
        for life in self.lives.values():
            life.values_changed()

    def _module_values_changed(self, name: str, cause: Cause) -> None:
        self.lives[name].values_changed()
        self.converger.lanes.run_alone(name, cause)

    # What the converger asks for

    async def before_all(self, cause: Cause) -> None:
        self.services.timeline.begin()
        if self.converger.ready:  # the cluster may have been upgraded
            await self._read_version()
        async with self.lane.lock:
            await self.global_hooks.start_up(cause)
            await self.webhooks.register(self.global_hooks)
            await self.global_hooks.synchronize(cause)
            await self.global_hooks.run_in_order("beforeAll", cause)

    async def after_all(self, cause: Cause) -> Sequence[str]:
        def shared_values() -> list[object]:
            return [self.values.sections[GLOBAL].values, self.values.public.values]

        async with self.lane.lock:
            await self.webhooks.point_crds_here(self.global_hooks)
            before = shared_values()
            try:
                culprits = await self.global_hooks.run_in_order("afterAll", cause)
            except Exception:
                # A retry would take what the earlier hooks changed for the starting point.
                if not same(before, shared_values()):
                    self.converger.converge(Cause("GlobalValuesChanged"), awaited=True)
                raise
            return [] if same(before, shared_values()) else culprits

    async def purge(self) -> None:
        await self.inventory.purge()

    def judge(self, m: Progress, earlier: dict[str, tuple[Module, Enablement]]) -> Enablement:
        if (configured := self.configuration.sections.get(m.name)) is None:
            return m.verdict  # a reload has just added it
        from_go = any(record.from_go for record in self.inventory.records_of(m.name))
        candidate = Candidate(m.module, configured, self.values.flags.get(m.module.key), from_go)
        return before_script(candidate, earlier, self.settings.extenders, self._kubernetes)

    def script_files(self, module: Module, enabled: list[str]) -> Files:
        return self.values.view(module.name, enabled).files(enabled)

    async def run_script(self, module: Module, files: Files) -> ScriptAnswer:
        return await self.runner.run_script(module, files)

    def confirmation_missing(self, m: Progress) -> str:
        if not m.present:
            return ""
        records = self.inventory.records_of(m.name)
        return self.inventory.confirmation_missing(m.name, records, asked_for=m.module.definition.confirm_disabling)

    def decided(self, enabled: list[str]) -> None:
        self.values.enabled = enabled

    def dismiss(self, m: Progress) -> None:
        if life := self.lives.get(m.name):
            life.dismiss()

    async def perform(self, m: Progress, step: Step, cause: Cause) -> None:
        life = self.lives[m.name]
        await (life.prepare() if step is Step.PREPARE else life.run(cause) if step is Step.RUN else life.delete(cause))

    def converged(self, cause: Cause, seconds: float) -> None:
        self.services.timeline.end()
        self.services.metrics.count("convergence_total", cause.activation)
        self.services.metrics.count("convergence_seconds", cause.activation, by=seconds)
        if not self.converger.ready:
            gc.freeze()  # most of what exists now stays for good, and need not be searched for garbage again

    async def _needs_crd(self, crd: Shipped) -> bool:
        """Whether a module that stays ships or watches it. What cannot be found out counts as a yes."""
        staying = [life for life in self.lives.values() if life.m.enabled or (life.m.present and not life.m.leaving)]
        try:
            for life in staying:
                if life.m.enabled:
                    await life.hooks.load()
                names = life.crds.names or {item.name for item in await life.crds.read(life.m.module)}
                if crd.name in names:
                    return True
        except OperatorError:
            return True
        sets = [self.global_hooks, *(life.hooks for life in staying)]
        return any(is_watched_by(crd.object, watched.binding) for hooks in sets for watched in hooks.all_watched())


async def _together(*steps: Awaitable[object]) -> None:
    """The first failure stops the others, and is raised as it is."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
