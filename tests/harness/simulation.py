"""Virtual time, and a world in memory for the converger and the queues to act on."""

import asyncio
import functools
import itertools
import selectors
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

from addon_operator.hooks.config.bindings import HookConfig
from addon_operator.hooks.contexts import Context
from addon_operator.hooks.execution import Program
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.snapshots import Event
from addon_operator.modules.catalog import Module
from addon_operator.modules.definition import Definition, Requirement
from addon_operator.modules.enabling import Candidate, ScriptAnswer, before_script
from addon_operator.modules.ordering import in_running_order
from addon_operator.modules.versions import Constraint
from addon_operator.runtime.converge.lanes import Abandoned
from addon_operator.runtime.converge.loop import Converger
from addon_operator.runtime.converge.steps import ModuleState, Step
from addon_operator.runtime.dispatch.queues import Task
from addon_operator.runtime.telemetry.causes import Cause
from addon_operator.values.config_layers import SectionConfig

EXTENDERS = ("Static", "DynamicallyEnabled", "KubeConfig", "ScriptEnabled")
ANY_VERSION = Constraint(">= 0.0.0")


class _JumpingClock(selectors.SelectSelector):
    now, turns_at_once = 0.0, 0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits for ever"
        self.now += timeout + 1e-9  # a real clock never stands still, which rounding errors rely on
        self.turns_at_once = 0 if timeout > 1e-6 else self.turns_at_once + 1
        assert self.turns_at_once < 20_000, "busy loop"
        return []


def on_virtual_time(coroutine):
    """Fails on a busy loop, a deadlock, an exception that nobody retrieved, or a task that is left running."""
    clock, unhandled = _JumpingClock(), []
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    loop.set_exception_handler(lambda _, context: unhandled.append(context))
    try:
        result = loop.run_until_complete(coroutine)
        assert not asyncio.all_tasks(loop)
        assert not unhandled
        return result
    finally:
        loop.close()


def virtual(test):
    """Runs an async test on virtual time."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        on_virtual_time(test(*arguments, **fixtures))

    return run


def warnings_of(log, monkeypatch):
    warnings = []
    monkeypatch.setattr(log, "warn", lambda message, **_: warnings.append(message))
    return warnings


def gaps(times):
    return [round(later - earlier, 2) for earlier, later in itertools.pairwise(times)]


def now():
    return round(asyncio.get_running_loop().time(), 3)


def module(name, order=1, *, requires=(), optional=(), critical=False, script=False, flag=True, **more):
    needs = tuple(Requirement(other, ANY_VERSION, other in optional) for other in (*requires, *optional))
    more.setdefault("definition", Definition(critical=critical, requires=needs))
    path = Path("/modules", name)
    return Module(name, name, order, path, name, common_flag=flag, script=path / "enabled" if script else None, **more)


def hook(name, version=1):
    return Hook("app", name, Program(Path("/hooks", name), (), {}), HookConfig(version=version))


def event_task(hook, binding, number, worker):
    """The number stands in for the object."""
    return Task(hook, binding, [Context(binding, Event("Added", number))], Cause("Kubernetes"), worker)


class World:
    """Everything works and takes a second, unless a test overrides `work` or `says`."""

    def __init__(self, modules):
        self.modules = in_running_order(modules)
        self.flags, self.dynamic, self.values, self.global_values = {}, {}, Counter(), 0
        self.releases = {}  # the values that each was installed with
        self.unconfirmed, self.changed_by = set(), []
        self.history, self.finished, self.enabled = [], [], []

    @asynccontextmanager
    async def operator(self):
        self.progress = {m.name: ModuleState(m, present=m.name in self.releases) for m in self.modules}
        self.converger = converger = Converger(self, self.progress)
        running = asyncio.create_task(converger.run())
        try:
            yield converger
            assert not running.done(), running.exception()
        finally:
            running.cancel()
            await asyncio.wait([running])
            await converger.lanes.close(lambda m: False, 0)
            await converger.scripts.close()

    def set_flag(self, name, flag):
        self.flags[name] = flag
        self.converger.configuration_changed(Cause("Edit"))

    def edit_section(self, name):
        self.values[name] += 1
        self.converger.lanes.run_alone(name, Cause("Edit"))
        self.converger.configuration_changed(Cause("Edit"))

    def edit_global(self):
        self.global_values += 1
        self.converger.converge(Cause("Edit"), from_the_start=True)
        self.converger.configuration_changed(Cause("Edit"))

    def global_event(self):
        self.global_values += 1
        self.converger.converge(Cause("Event"))

    def set_dynamic_flag(self, name, flag):
        self.dynamic[name] = flag
        self.converger.decide_again(Cause("Flag"))

    def times(self, what):
        return [time for time, done in self.history if done == what]

    async def work(self, what):
        self.history.append((now(), what))
        await asyncio.sleep(1)

    def says(self, name, values):
        return True

    async def before_all(self, cause):
        await self.work("beforeAll")

    async def after_all(self, cause):
        await self.work("afterAll")
        return self.changed_by

    async def purge(self):
        pass

    def enablement_of(self, m, earlier):
        candidate = Candidate(m.module, SectionConfig(enabled=self.flags.get(m.name)), self.dynamic.get(m.name))
        return before_script(candidate, earlier, EXTENDERS, "1.33.0")

    def script_files(self, module, enabled):
        return f"{self.global_values} {enabled}".encode(), b"%d" % self.values[module.name]

    async def run_script(self, module, files):
        answer = self.says(module.name, int(files[1]))
        try:
            await self.work(f"script {module.name}")
        except OSError as error:
            return ScriptAnswer(None, str(error))
        return ScriptAnswer(answer)

    def confirmation_missing(self, m):
        return "it needs a confirmation" if m.name in self.unconfirmed else ""

    def decided(self, enabled):
        self.enabled = enabled

    def dismiss(self, m):
        pass

    async def perform(self, m, step, cause):
        m.present |= step is Step.RUN
        values = self.global_values, self.values[m.name]
        await self.work(f"{step.name} {m.name}")
        if step is Step.RUN:
            self.releases[m.name] = values
        elif step is Step.DELETE:
            await self.converger.until_decided()
            if not m.leaving:
                raise Abandoned
            self.uninstall(m)

    def uninstall(self, m):
        self.releases.pop(m.name, None)

    def converged(self, cause, seconds):
        self.finished.append(cause.type)
