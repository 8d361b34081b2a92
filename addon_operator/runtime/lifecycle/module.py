"""What it takes to prepare, run and delete one module."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from addon_operator import logs
from addon_operator.documents.jsonio import same
from addon_operator.errors import InvalidInput, OperatorError, describe
from addon_operator.helm.chart.crd_files import Shipped
from addon_operator.runtime.autoheal.healer import Healer
from addon_operator.runtime.autoheal.watches import ObjectWatches
from addon_operator.runtime.config_sync import ConfigSync
from addon_operator.runtime.converge.lanes import Abandoned
from addon_operator.runtime.converge.loop import QUICK_REPEATS, Converger
from addon_operator.runtime.converge.steps import ModuleState, retry_delay
from addon_operator.runtime.dispatch.hook_set import HookSet
from addon_operator.runtime.dispatch.queues import NamedQueues, Queue
from addon_operator.runtime.dispatch.runner import HookRunner
from addon_operator.runtime.inventory import Inventory
from addon_operator.runtime.lifecycle.crds import ShippedCrds
from addon_operator.runtime.lifecycle.release import HelmStep
from addon_operator.runtime.services import Services
from addon_operator.runtime.telemetry.causes import Cause
from addon_operator.runtime.webhooks import Webhooks

_DELETE_ORDERS = ("beforeDeleteHelm", "afterDeleteHelm")

log = logs.logger("modules")


@dataclass(frozen=True)
class Surroundings:
    """The parts of the operator that all modules share."""

    services: Services
    config: ConfigSync
    converger: Converger
    hook_runner: HookRunner
    queues: NamedQueues
    inventory: Inventory
    object_watches: ObjectWatches
    webhooks: Webhooks
    crd_turn: asyncio.Lock
    needs_crd: Callable[[Shipped], Awaitable[bool]]
    changed: Callable[[], None]


class ModuleRunner:
    def __init__(self, state: ModuleState, around: Surroundings) -> None:
        self.state, self._around, self._services = state, around, around.services
        self.lane = Queue("main", retry_delay, around.changed)
        self.hooks = self._new_hooks()
        self.healer = Healer(state, around.services, around.object_watches, self.lane.lock, self._heal)
        self.helm = HelmStep(
            state, around.services, around.inventory, self.healer, self._in_maintenance, around.changed
        )
        self.crds = ShippedCrds(around.services, around.crd_turn, self.helm.inputs)
        self.seconds: float | None = None  # of the last run
        self._reconciling: list[asyncio.Future[str]] = []  # each gets the error, or nothing
        self._restless = False

    def _new_hooks(self) -> HookSet:
        return HookSet(
            self.state.name, self.state.module.path, self.lane, self._around.queues, self._around.hook_runner
        )

    def _in_maintenance(self) -> bool:
        return self._around.config.sections[self.state.name].maintenance

    def _heal(self) -> None:
        if self.crds.names:  # an object may have gone with its CRD
            self.state.prepared = False
        self._around.converger.lanes.run_alone(self.state.name, Cause("DetectAbsentHelmResources"))

    def values_changed(self) -> None:
        self.helm.superseded.set()
        self.hooks.hurry()

    async def prepare(self) -> None:
        await self.crds.apply(self.state.module)

    async def run(self, cause: Cause) -> None:
        asked_at = time.monotonic()
        async with self.lane.lock:
            if not self.state.enabled:
                raise Abandoned
            began, metrics, name = time.monotonic(), self._services.metrics, self.state.name
            metrics.count("task_wait_in_queue_seconds_total", name, "", "ModuleRun", "main", by=began - asked_at)
            self.state.present, requests = True, list(self._reconciling)
            try:
                await self._run(cause, forced=bool(requests))
            except Abandoned:
                raise
            except Exception as error:
                metrics.count("module_run_errors_total", name)
                self._answer(requests, describe(error))
                raise
            finally:
                self.seconds = time.monotonic() - began
                metrics.observe("module_run_seconds", name, cause.activation, seconds=self.seconds)
                self.healer.look_again()
            self._answer(requests, "")

    async def _run(self, cause: Cause, *, forced: bool) -> None:
        if self.hooks.dismissed:  # enabled again before its deletion was through
            await self._forget()
        webhooks, sections = self._around.webhooks, self._services.values.sections
        await self.hooks.start_up(cause)
        await webhooks.register(self.hooks)  # before any watch, which may need a conversion
        await self.hooks.synchronize(cause)
        for repeat in range(1 if self._restless else QUICK_REPEATS):
            await self.hooks.run_in_order("beforeHelm", cause)
            if self.state.module.chart:
                await self.helm.run(cause, self.crds, forced=forced and not repeat)
                await webhooks.point_crds_here(self.hooks)
            elif records := self._around.inventory.records_of(self.state.name):
                log.warn(f"The module has no chart; its release {records[-1].place} stays until it is disabled")
            before = sections[self.state.name].values
            changed_by = await self.hooks.run_in_order("afterHelm", cause)
            self._restless = bool(changed_by) and not same(before, sections[self.state.name].values)
            if not self._restless:
                return
        never = f"values never settle: {', '.join(changed_by)} changes them after every Helm step"
        log.warn(f"The module is slowed down, as its {never}")
        raise OperatorError(never)

    async def reconcile(self) -> None:
        """Returns when a run that upgrades the release in any case has succeeded."""
        request: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._reconciling.append(request)
        self.values_changed()
        self._around.converger.lanes.run_alone(self.state.name, Cause("Reconcile"))
        if error := await asyncio.shield(request):
            raise OperatorError(error)

    def _answer(self, requests: list[asyncio.Future[str]], error: str) -> None:
        for request in requests:
            if request in self._reconciling:
                self._reconciling.remove(request)
                request.set_result(error)

    def dismiss(self) -> None:
        self.hooks.dismiss()
        self.healer.stop()
        self._answer(list(self._reconciling), "the module was stopped meanwhile")

    async def delete(self, cause: Cause) -> None:
        async with self.lane.lock:
            try:
                await self._delete(cause)
            except Abandoned:
                raise
            except Exception:
                self._services.metrics.count("module_delete_errors_total", self.state.name)
                raise

    async def _delete(self, cause: Cause) -> None:
        inventory, name = self._around.inventory, self.state.name
        await self._go_on_only_if_leaving()
        self.dismiss()
        await self._around.webhooks.unregister(name)
        candidates = [*inventory.former_places(name), inventory.place_of(name)]
        places = [place for place in candidates if await inventory.history(place)]
        try:
            await self.hooks.prepare_for(_DELETE_ORDERS)
        except InvalidInput:
            if places:  # otherwise hooks that never loaded have done nothing that needs undoing
                raise
        if places:
            await self.hooks.run_in_order("beforeDeleteHelm", cause)
        for place in places:
            await self._go_on_only_if_leaving()
            await self.helm.uninstall(place)
        await self.hooks.run_in_order("afterDeleteHelm", cause)
        await self._forget()
        await self._remove_crds()

    async def _go_on_only_if_leaving(self) -> None:
        await self._around.converger.until_decided()
        if not self.state.leaving:
            raise Abandoned

    async def _forget(self) -> None:
        await self._around.webhooks.unregister(self.state.name)
        self.hooks.stop()
        self.hooks, self._restless = self._new_hooks(), False
        self._services.hook_metrics.forget(self.state.name)
        self._services.values.forget_patches(self.state.name)
        if self._services.values.unpublish(self.state.module.key):
            self._around.converger.converge(Cause("GlobalValuesChanged"), awaited=True)

    async def _remove_crds(self) -> None:
        self.crds.names, shipped = None, []
        with suppress(InvalidInput):  # then none of them was applied
            shipped = await self.crds.read(self.state.module)
        for item in shipped:
            if item.is_crd and not await self._around.needs_crd(item):
                await self._go_on_only_if_leaving()
                await self._services.crds.delete_if_unused(item.name)

    async def close(self) -> None:
        """Stop watching and running. The release stays."""
        self.dismiss()
        self.hooks.stop()
        await self.lane.close()
