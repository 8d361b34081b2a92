"""The global side of a converge: `beforeAll`, deciding what is enabled, and `afterAll` when every module is done.

This file does no I/O of its own. All that touches files, processes or the cluster is behind `ConvergeDriver`.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from addon_operator import logs
from addon_operator.errors import OperatorError, describe
from addon_operator.modules.enabling import EnabledState, Enablement, after_script
from addon_operator.runtime.converge.driver import ConvergeDriver
from addon_operator.runtime.converge.enabled_scripts import Scripts
from addon_operator.runtime.converge.enabled_set import EnabledSet
from addon_operator.runtime.converge.lanes import Lanes
from addon_operator.runtime.converge.steps import ALONE, ModuleState, Step, is_settled, retry_delay, unmet_requirement
from addon_operator.runtime.telemetry.causes import STARTUP, Cause

QUICK_REPEATS = 8  # how often one hook may cause more work in a row before it is made to wait

log = logs.logger("converge")


@dataclass
class _Request:
    cause: Cause
    from_the_start: bool = False  # nothing starts until it begins, and then the first order starts first
    awaited: bool = False  # the converge in progress does not count as finished without it


class Converger:
    def __init__(self, driver: ConvergeDriver, modules: dict[str, ModuleState]) -> None:
        self.modules = modules
        self.lanes = Lanes(modules, self._perform, self.undecided, self._wake_up)
        self.scripts = Scripts(driver.run_script, self._decide_late)
        self.ready = False
        self.cause = Cause(STARTUP)
        self.failures, self.error = 0, ""  # of the global hooks
        self.listeners: list[Callable[[], None]] = []  # told whenever anything may have changed
        self._driver, self._enabled_set = driver, EnabledSet(driver, self.lanes, self.scripts)
        self._request: _Request | None = _Request(self.cause, from_the_start=True, awaited=True)
        self._beginning: _Request | None = None
        self._target: int | None = None  # the converge that `afterAll` waits for
        self._began_at = self._retry_at = 0.0
        self._latest = self.cause, 0.0  # why and when the latest converge began
        self._edited = False  # since the work in hand began, so its failure may be out of date
        self._decision: _Request | None = None  # what to ask for if deciding again changes the enabled set
        self._deciding = self._recheck = False
        self._repeats: Counter[str] = Counter()
        self._wake = asyncio.Event()

    @property
    def in_progress(self) -> bool:
        return bool(self._request or self._beginning) or self._target is not None

    def converge(self, cause: Cause, *, from_the_start: bool = False, awaited: bool = False) -> None:
        if not self._request:
            self._request = _Request(cause if self.ready else self.cause)
        self._request.from_the_start |= from_the_start
        self._request.awaited |= awaited or from_the_start
        if from_the_start:
            self._edited, self._retry_at = True, 0
        self._wake_up()

    def follow_up(self, cause: Cause, changed_by: Sequence[str]) -> None:
        """Converge again because of what this converge did. Hooks that never stop causing that are slowed down."""
        self.converge(cause, awaited=True)
        self._repeats.update(changed_by)
        restless = [culprit for culprit in changed_by if self._repeats[culprit] > QUICK_REPEATS]
        if restless and not self._restarting():
            delay = retry_delay(max(map(self._repeats.__getitem__, restless)) - QUICK_REPEATS)
            self._retry_at = asyncio.get_running_loop().time() + delay
            log.warn(f"Values never settle: {', '.join(restless)} changes them every time; next converge in {delay:g}s")

    def decide_again(self, cause: Cause, *, from_the_start: bool = True) -> None:
        """Something that enabling depends on has changed. No step starts until the answer is in."""
        if not self._decision or from_the_start:
            self._decision = _Request(cause, from_the_start)
        self._wake_up()

    def configuration_changed(self, cause: Cause) -> None:
        self.scripts.doubt_all()
        self._recheck, self._edited, self._retry_at = True, True, 0
        self._repeats.clear()
        self.decide_again(cause)

    def _decide_late(self) -> None:
        self.decide_again(Cause("EnabledScript"), from_the_start=False)

    def _wake_up(self) -> None:
        self._wake.set()
        for listener in self.listeners:
            listener()

    def _restarting(self) -> bool:
        return any(request and request.from_the_start for request in (self._request, self._beginning))

    def undecided(self) -> bool:
        """Then no step starts."""
        return self._restarting() or self._decision is not None or self._deciding

    async def until_decided(self) -> None:
        """Call this before the last look at `leaving`: an edit that enables the module may not be judged yet."""
        changed = asyncio.Event()
        self.listeners.append(changed.set)
        try:
            while self.undecided():
                changed.clear()
                await changed.wait()
        finally:
            self.listeners.remove(changed.set)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            self._edited, rested = False, loop.time() >= self._retry_at
            try:
                if rested and self._may_finish():
                    await self._finish()
                elif rested and self._request:
                    await self._begin(self._request)
                elif self._decision and self._enabled_set.enabled is not None:
                    await self._decide_alone()
                elif rested and self._may_recheck():
                    await self._ask_all_scripts()
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(None if rested else self._retry_at):
                            await self._wake.wait()
                    continue
            except Exception as error:
                self.failures, self.error = self.failures + 1, describe(error)
                delay = 0 if self._edited else retry_delay(self.failures)
                self._retry_at = loop.time() + delay
                log.error(f"Converge failed; next try in {delay:g}s", error=self.error)
            self.lanes.poke()
            await asyncio.sleep(0)

    def _may_finish(self) -> bool:
        """Ahead of the next converge, so that a stream of them cannot starve `afterAll`; but not while that fails."""
        if self._target is None or (self._request and self.failures):
            return False
        return self._all_settled(self._target)

    def _may_recheck(self) -> bool:
        return self._recheck and not self._request and not any(map(self._is_getting_on, self.modules.values()))

    def _is_getting_on(self, state: ModuleState) -> bool:
        """A module that fails or waits may do so for ever, so nothing is put off for it."""
        if state.failures:
            return False
        return bool(state.step) or (state.due == ALONE and state.enabled and not unmet_requirement(state, self.modules))

    def _all_settled(self, converge: int) -> bool:
        if self.undecided() or (self._request and self._request.awaited):
            return False
        return all(is_settled(state, self.modules, converge) for state in reversed(self.modules.values()))

    async def _begin(self, request: _Request) -> None:
        self._beginning, self._request = request, None
        began = request.cause, asyncio.get_running_loop().time()
        if self._target is None:
            self.cause, self._began_at = began
        try:
            with logs.fields({"queue": "main"} | request.cause.log_fields()):
                log.info("Converge starts", **{"task.flow": "start"})
                await self._driver.before_all(request.cause)
                decision = self._decision
                if await self._decide(thorough=True):
                    request.awaited = True
                    request.from_the_start |= bool(decision and decision.from_the_start)
                await self._driver.purge()
        except Exception:
            self._request, newer = request, self._request
            if newer:
                request.from_the_start |= newer.from_the_start
                request.awaited |= newer.awaited
            raise
        finally:
            self._beginning = None
        self.failures, self.error = 0, ""
        self._latest = began
        self.lanes.begin_converge(request.cause, from_the_start=request.from_the_start)
        if self._target is None or request.awaited:
            self._target = self.lanes.converge

    async def _finish(self) -> None:
        # Judged now, since a module that ends its run during `afterAll` is owed another.
        covers_latest = self._all_settled(self.lanes.converge)
        with logs.fields({"queue": "main"} | self.cause.log_fields()):
            changed_by = await self._driver.after_all(self.cause)
            self.failures, self.error = 0, ""
            if changed_by:
                self.follow_up(Cause("GlobalValuesChanged"), changed_by)
            if self._decision:
                if self._retry_at > asyncio.get_running_loop().time():
                    self._decision.from_the_start = False  # or a hook that flips a flag would never be slowed down
                await self._decide_alone()
            if self._request and self._request.awaited:
                return
            seconds = asyncio.get_running_loop().time() - self._began_at
            self._driver.converged(self.cause, seconds)
            log.info(f"Converge is done after {seconds:.2f}s", **{"task.flow": "end"})
        if covers_latest:
            self._target = None
        else:
            self._target, (self.cause, self._began_at) = self.lanes.converge, self._latest
        self._repeats.clear()
        if not self.ready:
            self.ready = True
            self._enabled_set.first_converge_is_done()

    async def _decide_alone(self) -> None:
        request = self._decision
        assert request
        with self._converge_if_it_fails(request.cause):
            changed = await self._decide(thorough=False)
            if changed and request.from_the_start:
                self.converge(request.cause, from_the_start=True)
            elif changed:
                scripted = [
                    state.name
                    for state in self.modules.values()
                    if state.name in changed and state.enablement.by_script
                ]
                self.follow_up(request.cause, [f"the enabled script of {name}" for name in scripted])
            # A confirmation may have come. If the cluster is away, the next converge tries.
            with suppress(OperatorError):
                await self._driver.purge()

    async def _ask_all_scripts(self) -> None:
        """After the modules that an edit touched have run, so that they do not wait for everybody's scripts."""
        cause = Cause("EnabledScript")
        with self._converge_if_it_fails(cause):
            enablements = await self._enabled_set.gather(
                thorough=True, stop=lambda: bool(self._request or self._decision)
            )
            if enablements is not None:
                self._recheck = False
                if self._enabled_set.apply(enablements):
                    self.converge(cause, from_the_start=True)

    @contextmanager
    def _converge_if_it_fails(self, cause: Cause) -> Iterator[None]:
        """A converge is retried until it works, and nothing starts meanwhile on enablements that may be out of date."""
        try:
            yield
        except Exception:
            self._request = _Request(self._request.cause if self._request else cause, from_the_start=True, awaited=True)
            raise

    async def _decide(self, *, thorough: bool) -> set[str]:
        """Returns the modules that entered or left the enabled set."""
        self._decision, self._deciding = None, True
        self._recheck &= not thorough
        try:
            return self._enabled_set.apply(await self._enabled_set.gather(thorough=thorough) or {})
        finally:
            self._deciding = False

    async def _perform(self, state: ModuleState, step: Step, cause: Cause) -> None:
        if step is not Step.ASK:
            await self._driver.perform(state, step, cause)
            return
        said = await self.scripts.ask_again(state.module)
        enablement = after_script(Enablement(EnabledState.ENABLED), said)
        settled = not self.undecided() and self._enabled_set.apply_alone(state, enablement)
        if not settled and (
            enablement != state.enablement or enablement.state is EnabledState.SCRIPT_SAID_NO_ONCE or self._deciding
        ):
            self._decide_late()
        if said and said.enabled is None:
            raise OperatorError(said.reason)
