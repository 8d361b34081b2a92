"""Random modules, edits, faults and restarts on virtual time. `SEEDS=5000` tries more; a failure names its seed."""

import asyncio
import os
import random
from collections import defaultdict

import pytest

from addon_operator import logs
from addon_operator.hooks.config.bindings import Kubernetes
from addon_operator.modules.enabling import EnabledState
from addon_operator.runtime.converge.lanes import Abandoned
from addon_operator.runtime.converge.steps import Step
from addon_operator.runtime.dispatch.queues import Queue, named_queue_delay
from tests.harness.simulation import World, event_task, hook, module, now, on_virtual_time

SEEDS = int(os.environ.get("SEEDS", "500"))
LONG_ENOUGH = 900


@pytest.fixture(autouse=True)
def _no_logs(monkeypatch):
    monkeypatch.setattr(logs.Logger, "log", lambda *_, **__: None)


def random_modules(rng):
    modules = []
    for name in "abcdefg"[: rng.randint(1, 7)]:
        needs = [m.name for m in modules if rng.random() < 0.2]
        optional = [other for other in needs if rng.random() < 0.4]
        requires = [other for other in needs if other not in optional]
        traits = {"critical": rng.random() < 0.15, "script": rng.random() < 0.4, "flag": rng.random() < 0.8}
        modules.append(module(name, rng.randint(1, 4), requires=requires, optional=optional, **traits))
    return modules


class UnrulyWorld(World):
    """Notes each broken promise in `violations`, as the lanes would take an exception for a module's failure."""

    def __init__(self, rng):
        super().__init__(random_modules(rng))
        self.rng, self.by_name = rng, {m.name: m for m in self.modules}
        self.releases = {name: None for name in self.by_name if rng.random() < 0.3}
        self.unconfirmed = {name for name in self.by_name if rng.random() < 0.15}
        self.looks_for = {}  # scripts that are true once an earlier module is installed
        for m in self.modules:
            if m.script and (earlier := self.before(m)) and rng.random() < 0.5:
                self.looks_for[m.name] = rng.choice(earlier).name
        self.fault_rate, self.broken = rng.choice([0, 0.1, 0.3]), None
        self.violations, self.busy = [], set()
        self.forget()

    def forget(self):
        self.dynamic.clear()
        self.answers, self.ran, self.attempted = defaultdict(list), set(), set()

    def before(self, module):
        return [other for other in self.modules if other.order < module.order]

    def check(self, promise, text):
        if not promise:
            self.violations.append(f"at {now():.2f}: {text}")

    def flag(self, name):
        opinions = self.flags.get(name), self.dynamic.get(name), self.by_name[name].common_flag
        return next(flag for flag in opinions if flag is not None)

    def says(self, name, values):
        return self.looks_for[name] in self.releases if name in self.looks_for else values % 3 != 1

    async def work(self, what):
        self.history.append((now(), what))
        slow = self.rng.random() < self.fault_rate / 2
        await asyncio.sleep(self.rng.choice([6, 40] if slow else [0, 0.01, 0.3, 1]))
        if what == self.broken or self.rng.random() < self.fault_rate:
            raise OSError(f"{what} failed at {now()}")

    async def run_script(self, module, files):
        said = await super().run_script(module, files)
        self.answers[module.name].append(said.enabled)
        return said

    async def after_all(self, cause):
        for m in self.progress.values():
            self.check(not m.enabled or m.name in self.ran, f"afterAll came before {m.name} had run")
        await super().after_all(cause)
        if self.rng.random() < self.fault_rate:
            self.global_values += 1
            return ["restless"]
        return []

    async def purge(self):
        if self.rng.random() < self.fault_rate / 4:
            await self.work("purge")

    def enablement_of(self, m, earlier):
        if self.rng.random() < self.fault_rate / 50:
            raise OSError("cannot enablement_of")
        return super().enablement_of(m, earlier)

    def decided(self, enabled):
        super().decided(enabled)
        for m in self.progress.values():
            if not m.enabled:
                self.ran.discard(m.name)

    async def perform(self, m, step, cause):
        self.check(m.name not in self.busy, f"steps of {m.name} overlap")
        if step is Step.RUN:
            self.check_turn(m)
        self.busy.add(m.name)
        try:
            await super().perform(m, step, cause)
            if step is Step.RUN and self.rng.random() < self.fault_rate / 4:
                raise Abandoned
        except OSError:
            self.attempted.add(m.name)
            raise
        finally:
            self.busy.remove(m.name)
        if step is Step.RUN:
            self.ran.add(m.name)
            self.attempted.add(m.name)

    def check_turn(self, m):
        self.check(m.enabled and m.prepared, f"{m.name} runs while it is {m.enablement}")
        for r in m.module.definition.requires:
            may_lack = r.optional and not self.progress[r.name].enabled
            self.check(may_lack or r.name in self.ran, f"{m.name} runs before its requirement {r.name}")
        if m.name in self.attempted:
            return  # it may be running alone
        for other in self.before(m.module):
            if self.progress[other.name].enabled:
                waits = bool(other.definition.requires)
                passed = other.name in self.ran if other.definition.critical else waits or other.name in self.attempted
                self.check(passed, f"{m.name} runs before {other.name}")

    def uninstall(self, m):
        self.check(m.enablement.state is EnabledState.DISABLED, f"{m.name} is uninstalled while it is {m.enablement}")
        self.check(self.is_disabled(m.module), f"nothing disables {m.name}")
        self.check(m.name not in self.unconfirmed, f"{m.name} is uninstalled with no confirmation")
        self.check(not self.dependents(m.name) & self.releases.keys(), f"{m.name} goes before its dependents")
        super().uninstall(m)

    def is_disabled(self, module):
        """By the configuration as it is now, whatever was decided last."""
        required = [self.by_name[r.name] for r in module.definition.requires if not r.optional]
        said_so_twice = self.answers[module.name][-2:] == [False, False]
        return not self.flag(module.name) or said_so_twice or any(map(self.is_disabled, required))

    def dependents(self, name):
        return {m.name for m in self.modules for r in m.definition.requires if r.name == name and not r.optional}

    async def storm(self):
        rng = self.rng
        for _ in range(rng.randint(0, 15)):
            await asyncio.sleep(rng.choice([0, 0, 0.01, 0.3, 1, 3, 20]))
            name, flag = rng.choice(self.modules).name, rng.choice([True, False, None])
            change, *arguments = rng.choice(
                [
                    (self.set_flag, name, flag),
                    (self.set_dynamic_flag, name, flag),
                    (self.edit_section, name),
                    (self.edit_global,),
                    (self.global_event,),
                ]
            )
            change(*arguments)

    def wanted(self):
        """Worked out apart from the code under test. A script that looks at the cluster counts by its last word."""
        wanted = set()
        for m in self.modules:
            on = self.flag(m.name) and all(r.optional or r.name in wanted for r in m.definition.requires)
            if on and m.name in self.looks_for:
                on = self.looks_for[m.name] in wanted & self.ran or self.answers[m.name][-1]
            elif on and m.script:
                on = self.says(m.name, self.values[m.name])
            if on:
                wanted.add(m.name)
        return wanted

    def assert_up_to_date(self, names):
        for name in names:
            assert self.releases.get(name) == (self.global_values, self.values[name]), self.progress[name]

    def unaffected_by(self, name):
        blocked = {name}
        for m in self.modules:
            needs = {r.name for r in m.definition.requires}
            if blocked & (needs | {other.name for other in self.before(m) if other.definition.critical}):
                blocked.add(m.name)
        return self.by_name.keys() - blocked

    async def assert_settles(self):
        await asyncio.sleep(LONG_ENOUGH)
        converger, wanted = self.converger, self.wanted()
        assert converger.ready and not converger.in_progress and not converger.failures
        assert not converger.undecided()
        assert set(self.enabled) == wanted
        self.assert_up_to_date(wanted)
        for name in self.releases.keys() - wanted:
            assert name in self.unconfirmed or any(self.progress[other].present for other in self.dependents(name))
        assert not any(m.step or (m.enabled and m.error) for m in self.progress.values())
        assert self.history[-1][0] < now() - LONG_ENOUGH / 3, "it never comes to rest"


async def converge_story(seed):
    rng = random.Random(seed)
    world = UnrulyWorld(rng)
    for _ in range(rng.choice([0, 0, 1, 2])):
        async with world.operator():
            await world.storm()
        world.forget()
    async with world.operator() as converger:
        victim = rng.choice(world.modules).name
        if rng.random() < 0.3:
            world.broken = f"{rng.choice(['PREPARE', 'RUN', 'DELETE'])} {victim}"
        await world.storm()
        world.fault_rate = 0
        if world.broken:
            await asyncio.sleep(LONG_ENOUGH / 3)
            world.assert_up_to_date(world.wanted() & world.unaffected_by(victim))
            world.broken = None
        await world.assert_settles()
        if world.unconfirmed:
            world.unconfirmed.clear()
            converger.configuration_changed(converger.cause)
            await world.assert_settles()
        assert world.releases.keys() == world.wanted()
    assert not world.violations


class UnrulyWorker:
    def __init__(self, rng, running):
        self.rng, self.running, self.fault_rate = rng, running, rng.choice([0, 0.3, 0.9])
        self.sent, self.seen, self.overlaps = defaultdict(list), defaultdict(list), 0

    async def admit(self, task):
        await asyncio.sleep(self.rng.choice([0, 0, 1]))

    async def execute(self, task):
        self.overlaps += len(self.running)
        self.running.add(task)
        try:
            contexts = list(task.contexts)
            await asyncio.sleep(self.rng.choice([0, 0.1, 5]))
        finally:
            self.running.remove(task)
        if self.rng.random() < self.fault_rate:
            raise OSError("it failed")
        for context in contexts:
            self.seen[task.hook.name, context.group].append(context.event.item)

    def finished(self, task):
        pass


async def queue_story(seed):
    rng, running = random.Random(seed), set()
    queue = Queue("shared", named_queue_delay)
    steady, dismissed = UnrulyWorker(rng, running), UnrulyWorker(rng, running)
    hooks = [(hook("a"), steady), (hook("b", rng.choice([0, 1])), steady), (hook("c"), dismissed)]
    bindings = [Kubernetes(kind="Pod", group=group) for group in (None, None, "x", "y")]
    weights = [rng.random() ** 2 for _ in hooks]
    for number in range(rng.choice([5, 50, 400])):
        [(target, worker)], binding = rng.choices(hooks, weights), rng.choice(bindings[: 4 if seed % 2 else 2])
        binding = binding if target.config.version else bindings[0]
        worker.sent[target.name, binding.group].append(number)
        queue.add(event_task(target, binding, number, worker))
        if rng.random() < 0.2:
            await asyncio.sleep(rng.choice([0, 0.01, 2]))
        if rng.random() < 0.02:
            rng.choice([lambda: queue.drop(dismissed), lambda: queue.hurry("app")])()
    steady.fault_rate = dismissed.fault_rate = 0
    await asyncio.sleep(5000)
    assert not queue.tasks and not steady.overlaps and not dismissed.overlaps
    for seen in (*steady.seen.values(), *dismissed.seen.values()):
        assert seen == sorted(set(seen))
    for (name, group), sent in steady.sent.items():
        seen = steady.seen[name, group]
        assert seen[-1] == sent[-1] if group else seen == sent


@pytest.mark.parametrize("story", [converge_story, queue_story])
def test_promises_hold_whatever_happens(story):
    for seed in range(SEEDS):
        try:
            on_virtual_time(story(seed))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
