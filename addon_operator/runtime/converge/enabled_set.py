"""Finds out what is enabled, module by module, and lets the disabled ones leave."""

from collections.abc import Callable

from addon_operator import logs
from addon_operator.modules.catalog import Module
from addon_operator.modules.enabling import UNDECIDED, EnabledState, Enablement, after_script, counts_as_enabled
from addon_operator.modules.exclusive_groups import within_group
from addon_operator.runtime.converge.driver import ConvergeDriver
from addon_operator.runtime.converge.enabled_scripts import Scripts
from addon_operator.runtime.converge.lanes import Lanes
from addon_operator.runtime.converge.steps import ModuleState, Step

log = logs.logger("converge")


class EnabledSet:
    def __init__(self, driver: ConvergeDriver, lanes: Lanes, scripts: Scripts) -> None:
        self.enabled: list[str] | None = None  # until the first decision
        self._driver, self._lanes, self._scripts, self._modules = driver, lanes, scripts, lanes.modules
        self._converged = False

    async def gather(self, *, thorough: bool, stop: Callable[[], bool] = bool) -> dict[ModuleState, Enablement] | None:
        """Changes nothing. Returns None as soon as `stop` says so."""
        earlier: dict[str, tuple[Module, Enablement]] = {}
        enablements: dict[ModuleState, Enablement] = {}
        enabled: list[str] = []
        for state in list(self._modules.values()):
            if self._modules.get(state.name) is not state:  # it was purged while a script ran
                continue
            enablement = self._driver.enablement_of(state, earlier)
            installed = (other.module for other in self._modules.values() if other.present)
            enablement = within_group(state.module, enablement, earlier, installed)
            if enablement.by_script:
                files = self._driver.script_files(state.module, enabled)
                enablement = after_script(
                    enablement, await self._scripts.answer(state.module, files, thorough=thorough)
                )
            else:
                self._scripts.forget(state.name)
            if stop():
                return None
            earlier[state.name], enablements[state] = (state.module, enablement), enablement
            if counts_as_enabled(enablement, state.present):
                enabled.append(state.name)
        return enablements

    def apply(self, enablements: dict[ModuleState, Enablement]) -> set[str]:
        """Returns the modules that entered or left the enabled set."""
        for state, enablement in enablements.items():
            if enablement != state.enablement:
                _announce(state, enablement)
            self._lanes.set_enablement(state, enablement)
            if state.step is Step.ASK and not enablement.by_script:
                self._lanes.interrupt(state)
        self._release_disabled()
        before = self.enabled or []
        self.enabled = [
            state.name for state, enablement in enablements.items() if counts_as_enabled(enablement, state.present)
        ]
        self._driver.decided(self.enabled)
        return {*before} ^ {*self.enabled}

    def apply_alone(self, state: ModuleState, enablement: Enablement) -> bool:
        """Only the usual second `false`, which concerns no other module. Asking all for each is quadratic."""
        if state.present or (state.enablement.state, enablement.state) != (
            EnabledState.SCRIPT_SAID_NO_ONCE,
            EnabledState.DISABLED,
        ):
            return False
        if state.module.definition.exclusive_group:
            return False
        if any(r.name == state.name for other in self._modules.values() for r in other.module.definition.requires):
            return False
        self._lanes.set_enablement(state, enablement)
        self._release(state)
        return True

    def first_converge_is_done(self) -> None:
        """Until then, a hook may yet enable a module that only an earlier process has run."""
        self._converged = True
        self._release_disabled()

    def _release_disabled(self) -> None:
        for state in self._modules.values():
            if state.enablement.state is EnabledState.DISABLED:
                self._release(state)

    def _release(self, state: ModuleState) -> None:
        """Let a disabled module leave, unless it is too early to be sure or a confirmation is missing."""
        sure = self._converged or state.enablement.explicit or state.prepared
        kept = "it is uninstalled after the first converge" if not sure else self._driver.confirmation_missing(state)
        if sure and kept and kept != state.kept_because and state.present:
            log.warn(f"Module is {'gone' if state.module.gone else 'disabled'}, but {kept}", module=state.name)
        state.kept_because = kept
        if not state.present:
            state.prepared = False
        may_finish = (kept and state.present) or (state.module.gone and state.runner.writing)
        if state.step in (Step.PREPARE, Step.RUN) and not may_finish:
            self._lanes.interrupt(state)
        if state.leaving:
            state.runner.dismiss()


def _announce(state: ModuleState, enablement: Enablement) -> None:
    if state.module.gone:
        if enablement.state is not EnabledState.DISABLED:
            log.warn(f"Release {state.module.release_name} has no module, but stays: {enablement.reason}")
        return
    if enablement.held:
        log.warn(f"Module is {enablement.reason}", module=state.name)
        return
    if enablement.warning and enablement.warning != state.enablement.warning:
        log.warn(
            f"Module {state.name}: {': '.join(filter(None, (enablement.warning, enablement.reason)))}",
            module=state.name,
        )
    if enablement.state is EnabledState.INVALID:
        log.error("Module is invalid, and is left as it is", module=state.name, error=enablement.reason)
    elif enablement.state is EnabledState.ENABLED:
        log.info("Module is enabled", module=state.name)
    elif enablement.reason != state.enablement.reason and enablement.state not in UNDECIDED:
        log.info(f"Module does not run: {enablement.reason}", module=state.name)
