"""Puts the parts together, and says what each change sets off."""

import asyncio
import gc
from collections.abc import Callable, Sequence
from functools import partial

from addon_operator import logs
from addon_operator.documents.jsonio import same
from addon_operator.errors import OperatorError
from addon_operator.helm.chart.crd_files import Shipped
from addon_operator.kube.api import ApiError
from addon_operator.kube.transport import retry_forever
from addon_operator.modules.catalog import Catalog, Module, discover
from addon_operator.modules.enabling import Candidate, EnabledState, Enablement, ScriptAnswer, before_script
from addon_operator.runtime.autoheal.watches import ObjectWatches
from addon_operator.runtime.background import together, wait_and_clear
from addon_operator.runtime.config_sync import ConfigSync
from addon_operator.runtime.converge.loop import Converger
from addon_operator.runtime.converge.steps import ModuleState, Step, retry_delay
from addon_operator.runtime.dispatch.hook_set import HookSet
from addon_operator.runtime.dispatch.queues import NamedQueues, Queue
from addon_operator.runtime.dispatch.runner import Call, Changed, HookRunner
from addon_operator.runtime.inventory import Inventory
from addon_operator.runtime.lifecycle.crds import is_watched_by
from addon_operator.runtime.lifecycle.module import ModuleRunner, Surroundings
from addon_operator.runtime.services import Services
from addon_operator.runtime.telemetry.causes import Cause
from addon_operator.runtime.webhooks import Webhooks
from addon_operator.values.keys import GLOBAL
from addon_operator.values.view import Files

_OFF = (EnabledState.DISABLED, EnabledState.DISABLED_KEEP_RELEASE)

log = logs.logger("operator")


class Operator:
    """The `ConvergeDriver` of the converger."""

    def __init__(self, services: Services) -> None:
        self.services, self.settings, self.values = services, services.settings, services.values
        self.catalog = Catalog()
        self.runners: dict[str, ModuleRunner] = {}
        self.listeners: list[Callable[[], None]] = []  # told whenever a status may have changed
        self.obstacle = "the operator is starting"  # why the first converge has not begun
        self.converger = Converger(self, {})
        self.converger.listeners.append(self._changed)
        self.config = ConfigSync(services, self._configuration_edited, self._changed)
        self.hook_runner = HookRunner(services, self.config, self._hook_changed_values)
        self.queues, self.lane = NamedQueues(self._changed), Queue("main", retry_delay, self._changed)
        self.global_hooks = HookSet(None, self.settings.global_hooks_dir, self.lane, self.queues, self.hook_runner)
        self.inventory = Inventory(services, lambda: self.config.stored.allowed_to_disable)
        self.webhooks = Webhooks(services, self.config)
        self.listeners += [
            self.webhooks.notice_module_configs,
            partial(self.webhooks.drop_inherited, self._will_not_run),
        ]
        self._surroundings = Surroundings(
            services,
            self.config,
            self.converger,
            self.hook_runner,
            self.queues,
            self.inventory,
            ObjectWatches(services.watches),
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
        return [self.global_hooks, *(runner.hooks for runner in self.runners.values())]

    def runner_of(self, name: str) -> ModuleRunner:
        return self.runners[self.catalog.find(name).name]

    async def run(self, restore_signal_handlers: Callable[[], None]) -> None:
        """Until cancelled. Raises if the operator cannot start."""
        services, config = self.services, self.config
        catalog = await asyncio.to_thread(discover, self.settings)
        await together(
            services.releases.renderer.helm.major(),
            self.global_hooks.load(),
            retry_forever(self._read_version),
            retry_forever(partial(self.inventory.survey, catalog)),
        )
        self.take_catalog(catalog)
        await retry_forever(config.refresh)
        await retry_forever(
            partial(self.webhooks.start, self._may_serve_webhooks(), names_in_doubt=bool(catalog.purge_blocker))
        )
        if config.stored.config_map is None and not self.inventory.releases:
            await self._create_config_map()
        services.background.keep("Reading config values", partial(config.follow, restore_signal_handlers))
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
            values.namespaces = {state.name: self.inventory.place_of(state.name).namespace for state in catalog.modules}
        else:
            values.namespaces = None
        self.runners = {module.name: self._runner_for(module) for module in catalog.modules}
        self.converger.modules.clear()
        self.converger.modules.update({name: runner.state for name, runner in self.runners.items()})

    def _runner_for(self, module: Module) -> ModuleRunner:
        if runner := self.runners.get(module.name):
            runner.state.module = module
            return runner
        return ModuleRunner(
            ModuleState(module, present=bool(self.inventory.records_of(module.name))), self._surroundings
        )

    def _may_serve_webhooks(self) -> dict[str | None, HookSet]:
        return {h.module: h for h in self.hook_sets() if not (h.module and self._will_not_run(h.module))}

    def _will_not_run(self, name: str) -> bool:
        """Config values can tell before any converge. A module whose uninstall awaits confirmation is still in use."""
        configured, runner = self.config.sections.get(name), self.runners.get(name)
        if not (configured and runner):
            return False
        state = runner.state
        is_off = configured.enabled is False or (
            state.enablement.state in _OFF and not (state.prepared or state.leaving)
        )
        return is_off and not self.confirmation_missing(state)

    async def _create_config_map(self) -> None:
        try:
            await retry_forever(self.config.store.create_config_map)
        except ApiError as error:
            name = f"{self.settings.namespace}/{self.settings.config_map}"
            raise OperatorError(f"cannot create ConfigMap {name}: {error}") from None
        await retry_forever(self.config.refresh)

    async def _wait_for_configuration(self) -> None:
        news = asyncio.Event()
        self.listeners.append(news.set)
        while obstacle := self.config.obstacle:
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
        await self.converger.lanes.close(
            lambda state: state.name in self.runners and self.runners[state.name].helm.writing, grace
        )
        await self.webhooks.close()
        self.global_hooks.stop()
        queues = (self.lane, *self.queues.by_name.values())
        await asyncio.gather(
            *(runner.close() for runner in self.runners.values()), *(queue.close() for queue in queues)
        )

    # Triggers

    def _configuration_edited(self, sections: set[str]) -> None:
        cause = Cause("KubeConfigChanged")
        self.converger.configuration_changed(cause)
        if GLOBAL in sections:
            self._shared_values_changed()
            self.converger.converge(cause, from_the_start=True)
        for name in sections & self.runners.keys():
            self._module_values_changed(name, cause)
        for name, runner in self.runners.items():
            if runner.state.failures and self.inventory.former_places(name):  # the edit may be its confirmation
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
        if changed.own and name in self.runners and not call.in_lifecycle:
            cause = call.as_cause("ModuleValuesChanged")
            if self.runners[name].state.module.script:
                self.converger.decide_again(cause)
            self._module_values_changed(name, cause)

    def _shared_values_changed(self) -> None:
        self.global_hooks.hurry()
        for runner in self.runners.values():
            runner.values_changed()

    def _module_values_changed(self, name: str, cause: Cause) -> None:
        self.runners[name].values_changed()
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
                changed_by = await self.global_hooks.run_in_order("afterAll", cause)
            except Exception:
                # A retry would take what the earlier hooks changed for the starting point.
                if not same(before, shared_values()):
                    self.converger.converge(Cause("GlobalValuesChanged"), awaited=True)
                raise
            return [] if same(before, shared_values()) else changed_by

    async def purge(self) -> None:
        await self.inventory.purge()

    def enablement_of(self, state: ModuleState, earlier: dict[str, tuple[Module, Enablement]]) -> Enablement:
        if (configured := self.config.sections.get(state.name)) is None:
            return state.enablement  # a reload has just added it
        from_go = any(record.from_go for record in self.inventory.records_of(state.name))
        candidate = Candidate(state.module, configured, self.values.flags.get(state.module.key), from_go)
        return before_script(candidate, earlier, self.settings.extenders, self._kubernetes)

    def script_files(self, module: Module, enabled: list[str]) -> Files:
        return self.values.view(module.name, enabled).files(enabled)

    async def run_script(self, module: Module, files: Files) -> ScriptAnswer:
        return await self.hook_runner.run_script(module, files)

    def confirmation_missing(self, state: ModuleState) -> str:
        if not state.present:
            return ""
        records = self.inventory.records_of(state.name)
        return self.inventory.confirmation_missing(
            state.name, records, asked_for=state.module.definition.confirm_disabling
        )

    def decided(self, enabled: list[str]) -> None:
        self.values.enabled = enabled

    def dismiss(self, state: ModuleState) -> None:
        if runner := self.runners.get(state.name):
            runner.dismiss()

    async def perform(self, state: ModuleState, step: Step, cause: Cause) -> None:
        runner = self.runners[state.name]
        await (
            runner.prepare()
            if step is Step.PREPARE
            else runner.run(cause)
            if step is Step.RUN
            else runner.delete(cause)
        )

    def converged(self, cause: Cause, seconds: float) -> None:
        self.services.timeline.end()
        self.services.metrics.count("convergence_total", cause.activation)
        self.services.metrics.count("convergence_seconds", cause.activation, by=seconds)
        if not self.converger.ready:
            gc.freeze()  # most of what exists now stays for good, and need not be searched for garbage again

    async def _needs_crd(self, crd: Shipped) -> bool:
        """Whether a module that stays ships or watches it. What cannot be found out counts as a yes."""
        staying = [
            runner
            for runner in self.runners.values()
            if runner.state.enabled or (runner.state.present and not runner.state.leaving)
        ]
        try:
            for runner in staying:
                if runner.state.enabled:
                    await runner.hooks.load()
                names = runner.crds.names or {item.name for item in await runner.crds.read(runner.state.module)}
                if crd.name in names:
                    return True
        except OperatorError:
            return True
        sets = [self.global_hooks, *(runner.hooks for runner in staying)]
        return any(is_watched_by(crd.object, watched.binding) for hooks in sets for watched in hooks.all_watched())
