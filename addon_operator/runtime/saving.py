"""Keeps what the operator remembers in step with the cluster. It writes only what has changed."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from typing import Any

from addon_operator import logs
from addon_operator.config.saved import Saved, SavedStates, TooLarge, encode
from addon_operator.kube.api import ApiError
from addon_operator.runtime.background import wait_and_clear

log = logs.logger("state")


class Saver:
    """By the module's name, and `global`."""

    def __init__(self, store: SavedStates) -> None:
        self.states: dict[str, Saved] = {}
        self._store, self._written = store, dict[str, bytes]()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._unwritten: set[str] = set()
        self._due = asyncio.Event()
        self.is_refused = False
        self._too_large: set[str] = set()

    def __getitem__(self, name: str) -> Saved:
        return self.states.get(name) or Saved()

    async def load(self) -> None:
        try:
            self.states = await self._store.read()
        except ApiError as error:
            self._note_refusal(error)
        self._written = {name: encode(name, saved) for name, saved in self.states.items()}

    def update(self, name: str, **fields: Any) -> None:
        """It is written soon."""
        self.states[name] = replace(self[name], **fields)
        self._unwritten.add(name)
        self._due.set()

    async def save(self, name: str, **fields: Any) -> None:
        """Returns when it is written."""
        self.states[name] = replace(self[name], **fields)
        async with self._turns[name]:
            saved = self[name]
            if (text := encode(name, saved)) != self._written.get(name, b""):
                try:
                    await self._write(name, saved, text)
                except ApiError as error:
                    self._note_refusal(error)
                else:
                    self._written[name] = text

    async def _write(self, name: str, saved: Saved, text: bytes) -> None:
        try:
            await self._store.write(name, text)
        except TooLarge:
            if name not in self._too_large:
                log.warn(f"The dynamic values of {name} do not fit in a Secret, so a restart loses them", module=name)
            self._too_large.add(name)
            await self._store.write(name, encode(name, replace(saved, values={})))

    def _note_refusal(self, error: ApiError) -> None:
        if error.status != 403:
            raise error
        if not self.is_refused:
            log.warn("Nothing is remembered across a restart, for lack of the right to Secrets", error=str(error))
        self.is_refused = True

    async def run(self) -> None:
        while True:
            while self._unwritten:
                name = self._unwritten.pop()
                try:
                    await self.save(name)
                except BaseException:
                    self._unwritten.add(name)
                    raise
            await wait_and_clear(self._due)
