"""Starts the steps that the plan allows, each module in a task of its own, and keeps the books on them."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from functools import partial

from addon_operator import logs
from addon_operator.errors import describe
from addon_operator.modules.enabling import EnabledState, Enablement
from addon_operator.runtime.causes import STARTUP, Cause, new_id
from addon_operator.runtime.plan import ALONE, Progress, Step, next_steps, retry_delay

TASK_TYPES = {
    Step.PREPARE: "ModuleEnsureCRDs",
    Step.ASK: "ModuleRun",
    Step.RUN: "ModuleRun",
    Step.DELETE: "ModuleDelete",
}
_DONE = {Step.RUN: "Module is ready", Step.DELETE: "Module is removed"}

log = logs.logger("modules")


class Abandoned(Exception):
    """The step ended early because it is no longer wanted as it was. It has neither failed nor succeeded."""


def _is_its_turn(m: Progress, step: Step) -> bool:
    """False, too, if its standing changed during the step, as it then starts over."""
    return (step is Step.RUN and m.enabled) or (step is Step.ASK and m.to_be_asked)


class Lanes:
    def __init__(
        self,
        modules: dict[str, Progress],
        perform: Callable[[Progress, Step, Cause], Awaitable[None]],
        paused: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        self.modules, self.converge = modules, 0
        self.causes: dict[str, Cause] = {}
        self._perform, self._paused, self._changed = perform, paused, changed
        self._tasks: dict[Progress, asyncio.Task[None]] = {}
        self._alarm: asyncio.Handle | None = None
        self._closed = self._poked = False

    def begin_converge(self, cause: Cause, *, from_the_start: bool) -> None:
        """Otherwise, modules that the last converge has not reached keep their place in it."""
        self.converge += 1
        for m in self.modules.values():
            if from_the_start or not m.due or not (m.enabled or m.to_be_asked):
                m.due, self.causes[m.name] = self.converge, cause
            m.retry_at = 0
        self.poke()

    def run_alone(self, name: str, cause: Cause) -> None:
        """At once, also if the module is waiting to retry; but not ahead of a converge that it is due in."""
        if m := self.modules.get(name):
            if m.due is None:
                m.due, self.causes[name] = ALONE, cause
            m.retry_at = 0
            self.poke()

    def set_verdict(self, m: Progress, verdict: Enablement) -> None:
        before, m.verdict = m.verdict, verdict
        if verdict.standing is before.standing:
            if verdict.standing in (EnabledState.SCRIPT_SAID_NO_ONCE, EnabledState.UNDECIDED):
                m.due = m.due or self.converge  # what it said at its turn may have been overtaken by new values
            return
        confirmed = (
            before.standing is EnabledState.SCRIPT_SAID_NO_ONCE
            and verdict.standing is EnabledState.DISABLED
            and verdict.by_script
        )
        if not confirmed:
            m.due, m.tried, m.succeeded = self.converge, 0, 0
        if not (m.failures and verdict.standing is EnabledState.UNDECIDED):
            m.failures, m.error, m.retry_at = 0, "", 0

    def interrupt(self, m: Progress) -> None:
        """Stop the step that the module is in, with its running hook."""
        if (task := self._tasks.get(m)) and not task.cancelling():  # a second time would cut its cleaning up short
            task.cancel()

    async def stopped(self, m: Progress) -> None:
        self.interrupt(m)
        if task := self._tasks.get(m):
            await asyncio.wait([task])

    def poke(self, delay: float = 0) -> None:
        """Look at the plan again. Calls in one turn of the loop are served together."""
        if self._poked:
            return
        self._poked = not delay
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_later(delay, self._dispatch, context=contextvars.Context())

    def _dispatch(self) -> None:
        self._poked, now = False, asyncio.get_running_loop().time()
        for m, step in () if self._closed or self._paused() else next_steps(self.modules, now):
            claimed = None
            if step in (Step.RUN, Step.ASK):
                claimed, m.due = m.due, None
            m.step = step
            task = self._tasks[m] = asyncio.create_task(self._take(m, step, self.converge), name=f"module {m.name}")
            task.add_done_callback(partial(self._ended, m, claimed))
        if retries := [m.retry_at for m in self.modules.values() if m.retry_at > now]:
            self.poke(min(retries) - now)
        self._changed()

    async def _take(self, m: Progress, step: Step, converge: int) -> None:
        cause = self.causes.get(m.name) or Cause(STARTUP)
        with logs.fields({"module": m.name, "queue": "main", "task.id": new_id()} | cause.log_fields()):
            log.debug(f"{TASK_TYPES[step]} starts", **{"task.flow": "start"})
            try:
                await self._perform(m, step, cause)
            except Abandoned:
                raise
            except Exception as error:
                self._failed(m, step, converge, error)
                raise
            self._succeeded(m, step, converge)

    def _failed(self, m: Progress, step: Step, converge: int, error: Exception) -> None:
        m.failures, m.error = m.failures + 1, describe(error)
        if _is_its_turn(m, step):
            m.tried = converge
        # A request that came in meanwhile means new values, which deserve a try at once.
        delay = 0 if m.due is not None and step in (Step.RUN, Step.ASK) else retry_delay(m.failures)
        m.retry_at = asyncio.get_running_loop().time() + delay
        log.error(f"Module failed; next try in {delay:g}s", error=m.error, failures=m.failures, **{"task.flow": "end"})

    def _succeeded(self, m: Progress, step: Step, converge: int) -> None:
        if step is Step.PREPARE:
            m.prepared = True
        elif step is Step.DELETE:
            m.present = m.prepared = False
            m.due = m.due or self.converge
        elif _is_its_turn(m, step):
            if step is Step.RUN and (m.failures or m.succeeded < converge):
                self._ask_later_scripts(m)
            m.tried = m.succeeded = converge
        m.failures, m.error, m.retry_at = 0, "", 0
        log.log(
            "info" if step in _DONE else "debug", _DONE.get(step, f"{TASK_TYPES[step]} ends"), **{"task.flow": "end"}
        )

    def _ask_later_scripts(self, m: Progress) -> None:
        """Those that went ahead while this module was failing or waiting have not seen what it installs."""
        for later in self.modules.values():
            if later.due is None and later.module.order > m.module.order and later.to_be_asked:
                later.due, later.succeeded = self.converge, 0

    def _ended(self, m: Progress, claimed: int | None, task: asyncio.Task[None]) -> None:
        m.step = None
        del self._tasks[m]
        if (task.cancelled() or task.exception()) and claimed is not None and not m.due:
            m.due = claimed
        self.poke()

    async def close(self, spare: Callable[[Progress], bool], grace: float) -> None:
        """Stop all steps. Those that `spare` picks get `grace` seconds to reach a point where it no longer does."""
        self._closed = True
        deadline = asyncio.get_running_loop().time() + grace
        stopped: set[Progress] = set()
        while self._tasks:
            for m in self._tasks.keys() - stopped:
                if not spare(m) or asyncio.get_running_loop().time() >= deadline:
                    stopped.add(m)
                    self.interrupt(m)
            await asyncio.wait(self._tasks.values(), timeout=0.05)
            await asyncio.sleep(0)
