"""The Helm step of one module's run, and what is known of its release between runs."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.helm.release.attempt import Deployed
from addon_operator.helm.release.decision import is_paused
from addon_operator.helm.release.records import Record
from addon_operator.helm.release.wait import Superseded
from addon_operator.helm.render.inputs import Inputs, ReleaseKey
from addon_operator.runtime.autoheal.healer import Healer
from addon_operator.runtime.converge.lanes import Abandoned
from addon_operator.runtime.converge.steps import ModuleState
from addon_operator.runtime.inventory import Inventory
from addon_operator.runtime.lifecycle.crds import ShippedCrds
from addon_operator.runtime.services import Services
from addon_operator.runtime.telemetry.causes import Cause
from addon_operator.values.overrides import Overrides


class HelmStep:
    def __init__(
        self,
        state: ModuleState,
        services: Services,
        inventory: Inventory,
        healer: Healer,
        in_maintenance: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        self.deployed: Deployed | None = None
        self.superseded = asyncio.Event()
        self.waiting = ""  # for which workloads
        self.writing = False  # stopping now would leave the release half done
        self.in_maintenance = in_maintenance
        self._state, self._services, self._inventory, self._healer, self._changed = (
            state,
            services,
            inventory,
            healer,
            changed,
        )
        self._activation = ""
        self._deadline = "", 0.0
        self._last_values: dict[str, Json] | None = None

    async def inputs(self, overrides: Overrides | None = None) -> Inputs:
        name, live = self._state.name, self._services.values
        values = live.view(name).for_helm()
        return await self._services.releases.renderer.inputs(
            self._state.module,
            overrides.apply(values) if overrides else values,
            live.enabled,
            self._inventory.place_of(name),
            self.in_maintenance(),
        )

    async def run(self, cause: Cause, crds: ShippedCrds, *, forced: bool) -> None:
        services, name = self._services, self._state.name
        self._activation, place = cause.activation, self._inventory.place_of(name)
        with services.metrics.timed("module_helm_seconds", name, cause.activation):
            services.values.sections[name].check_for_helm()
            history = await services.releases.history(place)
            if is_paused(history[-1] if history else None, self.in_maintenance()):
                self._inventory.note(place, history[-1])
                self._healer.stop()
                return
            self.superseded.clear()
            services.values.sections[name].check_for_helm()  # they may have changed meanwhile
            inputs = await self.inputs()
            await crds.catch_up(inputs)
            await self._leave_former_places(inputs)
            likely = self._last_values is not None and inputs.likely_renders_unlike(self._last_values)
            self._last_values = inputs.values
            try:
                await services.releases.apply(inputs, history, self, forced=forced, change_is_likely=likely)
            except Superseded:
                raise Abandoned from None
            except OperatorError:
                with suppress(OperatorError):
                    await self._inventory.history(place)
                    await self._watch_over_release(inputs)
                raise
            finally:
                self.waiting = ""
            assert self.deployed
            self._deadline = "", 0.0
            self._inventory.note(place, self.deployed.record)
            await self._watch_over_release(inputs)

    async def _leave_former_places(self, inputs: Inputs) -> None:
        inventory, module = self._inventory, self._state.module
        for place in inventory.former_places(module.name):
            asked_for = module.definition.confirm_disabling
            if missing := inventory.confirmation_missing(module.name, [inventory.releases[place]], asked_for=asked_for):
                raise OperatorError(f"release {place} is to move to {inputs.place.namespace}, but {missing}")
            # A chart that does not render must not cost the release that works.
            await self._services.releases.renderer.render(inputs, await self._services.api.discovery.served())
            await self.uninstall(place)

    async def _watch_over_release(self, inputs: Inputs) -> None:
        if inputs.maintenance:
            self._healer.stop()
        elif self.deployed:
            await self._healer.follow(self.deployed)

    async def uninstall(self, place: ReleaseKey) -> None:
        with self._writing(), self._services.timeline.span(self._state.name, "helm", "uninstall"):
            await self._inventory.uninstall(place)
        self.deployed = None

    @contextmanager
    def _writing(self, writing: bool = True) -> Iterator[None]:
        self.writing = writing
        try:
            yield
        finally:
            self.writing = False

    async def any_absent(self, deployed: Deployed) -> bool:
        await self._healer.follow(deployed)
        return bool(await self._healer.absent())

    @contextmanager
    def timed(self, operation: str) -> Iterator[None]:
        services, name = self._services, self._state.name
        with (
            services.metrics.timed("helm_operation_seconds", name, self._activation, operation),
            services.timeline.span(name, "helm", operation),
            self._writing(operation == "upgrade"),
        ):
            yield

    def waiting_for(self, what: str) -> None:
        self.waiting = what
        self._changed()

    def deadline(self, record: Record, timeout: float) -> float:
        """The time runs until the workloads have been ready, however often the module runs meanwhile."""
        if self._deadline[0] != record.uid:
            self._deadline = record.uid, asyncio.get_running_loop().time() + timeout
        return self._deadline[1]
