"""Runs `enabled` scripts, each again only when its answer could differ."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from addon_operator.modules.catalog import Module
from addon_operator.modules.enabling import ScriptAnswer
from addon_operator.values.view import Files

PATIENCE_SECONDS = 5


@dataclass
class _Record:
    files: Files = (b"", b"")
    said: ScriptAnswer | None = None
    round: int = -1
    wanted_round: int = 0  # outlives the patience of whoever asked for it
    running: asyncio.Task[None] | None = None
    patience_ends: float = 0
    abandoned: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Scripts:
    """`run` never raises: a failure is an answer too. `answered_late` is called when a slow script has answered."""

    def __init__(
        self, run: Callable[[Module, Files], Awaitable[ScriptAnswer]], answered_late: Callable[[], None]
    ) -> None:
        self._run, self._answered_late = run, answered_late
        self._records: dict[str, _Record] = {}
        self._round = 0

    def doubt_all(self) -> None:
        """A script may look at the cluster too, so users expect any edit of the configuration to have it asked."""
        self._round += 1

    def forget(self, name: str) -> None:
        if (record := self._records.pop(name, None)) and record.running:
            record.running.cancel()

    async def answer(self, module: Module, files: Files, *, thorough: bool) -> ScriptAnswer | None:
        """A script that takes long goes on by itself, and meanwhile its last answer stands."""
        record = self._records.setdefault(module.name, _Record())
        loop = asyncio.get_running_loop()
        if thorough:
            record.wanted_round = self._round
        while record.running or record.files != files or record.round < record.wanted_round:
            if not record.running:
                asking = self._ask_in_background(module, record, files)
                record.running = asyncio.create_task(
                    asking, name=f"enabled {module.name}", context=contextvars.Context()
                )
                record.patience_ends, record.abandoned = loop.time() + PATIENCE_SECONDS, False
            done, _ = await asyncio.wait([record.running], timeout=max(record.patience_ends - loop.time(), 0))
            if not done or self._records.get(module.name) is not record:
                record.abandoned = True
                # An old `false` must not uninstall anything while the new answer may be `true`.
                return record.said and replace(record.said, twice=False)
        return record.said

    async def _ask_in_background(self, module: Module, record: _Record, files: Files) -> None:
        try:
            async with record.lock:
                asked_in = self._round
                said = await self._run(module, files)
                if said.enabled is False and files == record.files and record.said and record.said.twice:
                    said = replace(said, twice=True)
                record.files, record.said, record.round = files, said, asked_in
        finally:
            record.running = None
        if record.abandoned:
            self._answered_late()

    async def ask_again(self, module: Module) -> ScriptAnswer | None:
        """At the module's turn, with the same files as before. A first `false` after a failure is not a second."""
        record = self._records.setdefault(module.name, _Record())
        waited = record.lock.locked()
        async with record.lock:
            if record.said and not (waited and record.said.enabled is not False):
                said = await self._run(module, record.files)
                record.said = replace(said, twice=said.enabled is False and record.said.enabled is False)
        return record.said

    async def close(self) -> None:
        running = [record.running for record in self._records.values() if record.running]
        for name in list(self._records):
            self.forget(name)
        await asyncio.gather(*running, return_exceptions=True)
