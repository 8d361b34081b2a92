from asyncio import sleep

import pytest

from addon_operator.runtime.converge import loop as converge
from addon_operator.runtime.converge.loop import QUICK_REPEATS
from tests.harness.simulation import World, gaps, module, now, virtual, warnings_of


class Troubled(World):
    def __init__(self, *modules, failing=(), seconds=None):
        super().__init__(modules)
        self.failing, self.seconds = set(failing), seconds or {}

    async def work(self, what):
        self.history.append((now(), what))
        await sleep(self.seconds.get(what, 1))
        if what in self.failing:
            raise OSError(f"{what} failed")


@virtual
async def test_a_release_that_is_disabled_at_start_goes_after_the_first_converge_unless_config_values_say_so():
    world = World([module("a", flag=False), module("b"), module("c")])
    world.releases, world.flags = {"a": None, "b": None}, {"b": False}
    async with world.operator():
        await sleep(60)
    assert [what for _, what in world.history] == [
        "beforeAll",
        "PREPARE c",
        "DELETE b",
        "RUN c",
        "afterAll",
        "DELETE a",
    ]


@virtual
async def test_a_failing_module_backs_off_and_retries_at_once_when_its_values_change():
    world = Troubled(module("a"), module("b", 2), failing={"RUN a"}, seconds={"RUN a": 0})
    async with world.operator() as converger:
        await sleep(100)
        assert gaps(world.times("RUN a")) == [1, 2, 4, 8, 16, 30, 30]
        assert (converger.ready, set(world.releases), world.progress["a"].error) == (False, {"b"}, "RUN a failed")
        world.failing.clear()
        world.edit_section("a")
        await sleep(2)
        assert (converger.ready, world.times("RUN a")[-1]) == (True, 100)


@pytest.mark.parametrize(("event_after", "finished"), [(1.5, ["Edit"]), (5, ["Edit", "Event"])])
@virtual
async def test_after_all_runs_again_only_if_a_module_runs_after_it(event_after, finished):
    world = Troubled(module("a"), module("b", 2), seconds={"RUN b": 10, "RUN a": 2, "beforeAll": 0.1})
    async with world.operator() as converger:
        await sleep(100)
        world.edit_global()
        await sleep(event_after)
        if len(finished) == 1:
            world.failing.add("RUN a")  # so that it first succeeds in the later converge
        world.global_event()
        await sleep(1)
        world.failing.clear()
        await sleep(100)
        assert world.finished[1:] == finished
        assert not converger.in_progress


@virtual
async def test_a_stream_of_global_events_does_not_keep_the_operator_from_being_ready():
    world = World([module("a"), module("b", 2), module("c", 3)])
    async with world.operator() as converger:
        for _ in range(100):
            await sleep(0.3)
            world.global_event()
        assert converger.ready


@pytest.mark.parametrize("flips_a_flag", [False, True])
@virtual
async def test_values_that_never_settle_back_off_with_a_warning_that_names_the_hook(monkeypatch, flips_a_flag):
    class Restless(World):
        async def after_all(self, cause):
            await super().after_all(cause)
            if flips_a_flag:
                self.set_dynamic_flag("b", not self.dynamic.get("b", True))
            return ["/global-hooks/counter"]

    warnings, world = warnings_of(converge.log, monkeypatch), Restless([module("a"), module("b")])
    async with world.operator():
        await sleep(300)
    pauses = gaps(world.times("afterAll"))
    assert max(pauses[:QUICK_REPEATS]) < 5 and pauses[-1] > 30
    assert warnings[0] == "Values never settle: /global-hooks/counter changes them every time; next converge in 1s"


@virtual
async def test_a_script_sees_what_an_earlier_module_installs_after_failing():
    world = Troubled(module("a"), module("b", 2, script=True), failing={"PREPARE a"})
    world.says = lambda name, values: "a" in world.releases
    async with world.operator():
        await sleep(60)
        world.failing.clear()
        await sleep(60)
    assert set(world.releases) == {"a", "b"}


@virtual
async def test_an_edit_has_scripts_asked_while_another_module_fails():
    world = Troubled(module("a"), module("b", script=True), failing={"RUN a"})
    world.says = lambda name, values: False
    async with world.operator():
        await sleep(60)
        world.says = lambda name, values: True
        world.edit_section("a")
        await sleep(20)
    assert set(world.releases) == {"b"}


@virtual
async def test_disabling_a_module_stops_its_run():
    world = Troubled(module("a"), seconds={"RUN a": 1000})
    async with world.operator() as converger:
        await sleep(10)
        world.set_flag("a", False)
        await sleep(10)
        assert converger.ready and world.times("DELETE a") == [11]


@virtual
async def test_scripts_that_say_false_do_not_have_every_module_judged_again():
    world, judged = World([module(f"m{n}", n, script=True) for n in range(50)]), []
    world.says = lambda name, values: False
    world.enablement_of = lambda m, earlier: judged.append(m) or World.enablement_of(world, m, earlier)
    async with world.operator() as converger:
        await sleep(200)
        assert converger.ready and len(judged) == 50


@virtual
async def test_a_module_that_is_enabled_again_is_not_uninstalled_while_the_decision_takes_its_time():
    world = Troubled(module("a"), seconds={"DELETE a": 5, "beforeAll": 10})
    uninstalled = []
    world.uninstall = uninstalled.append
    async with world.operator():
        await sleep(60)
        world.set_flag("a", False)
        await sleep(11)
        world.set_flag("a", True)
        world.edit_global()
        await sleep(60)
    assert (world.times("DELETE a"), uninstalled) == ([70], [])


@virtual
async def test_a_script_gets_its_second_turn_when_a_hook_has_changed_its_values_meanwhile():
    world = World([module("a", script=True)])
    world.releases, world.says = {"a": None}, lambda name, values: False
    async with world.operator() as converger:
        await sleep(2.5)
        world.global_values += 1
        await sleep(60)
        assert converger.ready and not world.releases
        assert sum(time < world.times("DELETE a")[0] for time in world.times("script a")) == 4
