"""Carries the dynamic values of one module, or of the global hooks, across a restart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from addon_operator import logs
from addon_operator.hooks.fingerprint import HOOKS, HOOKS_INPUT, SCRIPT_INPUT, of_input
from addon_operator.runtime.saving import Saver
from addon_operator.values.dynamic import Setter
from addon_operator.values.keys import GLOBAL
from addon_operator.values.store import ValuesStore

log = logs.logger("state")


@dataclass(frozen=True)
class DynamicValues:
    name: str
    values: ValuesStore
    saver: Saver

    def start_from_saved(self) -> None:
        self.values.start_from(self.name, self.saver[self.name].values)

    def start_again(self) -> None:
        """For hooks that are loaded anew in a running operator."""
        self.values.start_from(self.name, self.values.dynamic_values(self.name))

    def restore(self, returns: Callable[[Setter], bool]) -> None:
        for problem in self.values.restore(self.name, returns):
            log.warn(f"Saved values of {self.name} are dropped, as its schema refuses them", error=str(problem))

    async def save(self, **more: Any) -> None:
        """Saves them, and what is unwritten of `global`: a release also rests on its values and its `sources`."""
        if await self.saver.save(self.name, values=self.values.dynamic_values(self.name), **more):
            await self.saver.save(GLOBAL)

    async def save_after_run(self, hooks: str, **more: Any) -> None:
        """`hooks` is the fingerprint of those that have run."""
        before, given = self.saver[self.name].last_run, of_input(self.values, self.name)
        last_run = {key: text for key, text in before.items() if key not in (HOOKS, HOOKS_INPUT)}
        last_run |= {HOOKS: hooks, HOOKS_INPUT: given} if hooks else {}
        last_run |= {SCRIPT_INPUT: given} if SCRIPT_INPUT in before else {}
        await self.save(last_run=last_run, **more)

    def save_soon(self) -> None:
        self.saver.update(self.name, values=self.values.dynamic_values(self.name))
