"""Finds out what is enabled, module by module, and lets the disabled ones leave."""

from collections.abc import Callable

from addon_operator import logs
from addon_operator.modules.catalog import Module
from addon_operator.modules.enabling import EnabledState, Enablement, after_script, counts_as_enabled
from addon_operator.runtime.lanes import Lanes
from addon_operator.runtime.plan import Progress, Step
from addon_operator.runtime.scripts import Scripts
from addon_operator.runtime.world import World

log = logs.logger("converge")


class Verdicts:
    def __init__(self, world: World, lanes: Lanes, scripts: Scripts) -> None:
        self.enabled: list[str] | None = None  # until the first decision
        self._world, self._lanes, self._scripts, self._modules = world, lanes, scripts, lanes.modules
        self._converged = False

    async def gather(self, *, thorough: bool, stop: Callable[[], bool] = bool) -> dict[Progress, Enablement] | None:
        """Changes nothing. Returns None as soon as `stop` says so."""
        earlier: dict[str, tuple[Module, Enablement]] = {}
        verdicts: dict[Progress, Enablement] = {}
        enabled: list[str] = []
        for m in list(self._modules.values()):
            verdict = self._world.judge(m, earlier)
            if verdict.by_script:
                files = self._world.script_files(m.module, enabled)
                verdict = after_script(verdict, await self._scripts.answer(m.module, files, thorough=thorough))
            else:
                self._scripts.forget(m.name)
            if stop():
                return None
            earlier[m.name], verdicts[m] = (m.module, verdict), verdict
            if counts_as_enabled(verdict, m.present):
                enabled.append(m.name)
        return verdicts

    def apply(self, verdicts: dict[Progress, Enablement]) -> set[str]:
        """Returns the modules that entered or left the enabled set."""
        for m, verdict in verdicts.items():
            if verdict != m.verdict:
                _announce(m, verdict)
            self._lanes.set_verdict(m, verdict)
            if m.step is Step.ASK and not verdict.by_script:
                self._lanes.interrupt(m)
        self._release_disabled()
        before = self.enabled or []
        self.enabled = [m.name for m, verdict in verdicts.items() if counts_as_enabled(verdict, m.present)]
        self._world.decided(self.enabled)
        return {*before} ^ {*self.enabled}

    def apply_alone(self, m: Progress, verdict: Enablement) -> bool:
        """Only the usual second `false`, which concerns no other module. Judging all for each would be quadratic."""
        if m.present or (m.verdict.standing, verdict.standing) != (
            EnabledState.SCRIPT_SAID_NO_ONCE,
            EnabledState.DISABLED,
        ):
            return False
        if any(r.name == m.name for other in self._modules.values() for r in other.module.definition.requires):
            return False
        self._lanes.set_verdict(m, verdict)
        self._release(m)
        return True

    def first_converge_is_done(self) -> None:
        """Until then, a hook may yet enable a module that only an earlier process has run."""
        self._converged = True
        self._release_disabled()

    def _release_disabled(self) -> None:
        for m in self._modules.values():
            if m.verdict.standing is EnabledState.DISABLED:
                self._release(m)

    def _release(self, m: Progress) -> None:
        """Let a disabled module leave, unless it is too early to be sure or a confirmation is missing."""
        sure = self._converged or m.verdict.explicit or m.prepared
        kept = "it is uninstalled after the first converge" if not sure else self._world.confirmation_missing(m)
        if sure and kept and kept != m.kept_because and m.present:
            log.warn(f"Module is disabled, but {kept}", module=m.name)
        m.kept_because = kept
        if not m.present:
            m.prepared = False
        if m.step in (Step.PREPARE, Step.RUN) and not (kept and m.present):
            self._lanes.interrupt(m)
        if m.leaving:
            self._world.dismiss(m)


def _announce(m: Progress, verdict: Enablement) -> None:
    if verdict.warning and verdict.warning != m.verdict.warning:
        log.warn(f"Module {m.name}: {verdict.warning}", module=m.name)
    if verdict.standing is EnabledState.INVALID:
        log.error("Module is invalid, and is left as it is", module=m.name, error=verdict.reason)
    elif verdict.standing is EnabledState.ENABLED:
        log.info("Module is enabled", module=m.name)
    elif verdict.reason != m.verdict.reason and verdict.standing is not EnabledState.UNDECIDED:
        log.info(f"Module does not run: {verdict.reason}", module=m.name)
