"""Runs jq filters in worker processes: one as a rule, and more only while a slow filter holds it up."""

import asyncio
import marshal
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.filters.messages import HEADER, encode

TIME_LIMIT_SECONDS = 5.0
MEMORY_LIMIT_BYTES = 512 * 2**20

_PATIENCE_SECONDS = 0.25  # several times what a full request takes with an ordinary filter
_REQUEST_BYTES = 2**20
_MOST_WORKERS = 8
_MOST_WORKERS_FOR_ONE_FILTER = 2
_REMEMBERED_FILTERS = 4096


class FilterError(OperatorError):
    """A filter does not compile, or failed on a document. The caller adds whose filter it is."""


class FilterLimit(FilterError):
    """A filter took its worker down, as a rule by passing the time or memory limit."""


class Filters:
    """Workers start on first use. Close it, or use `async with`, to end them."""

    def __init__(self, time_limit: float = TIME_LIMIT_SECONDS, memory_limit: int = MEMORY_LIMIT_BYTES) -> None:
        self._time_limit, self._memory_limit = time_limit, memory_limit
        self._idle: _Worker | None = None
        self._busy: dict[_Worker, float] = {}  # and since when
        self._ending: set[_Worker] = set()
        self._line, self._freed = asyncio.Lock(), asyncio.Event()
        self._shares: weakref.WeakValueDictionary[str, asyncio.Semaphore] = weakref.WeakValueDictionary()
        self._valid: set[str] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def check(self, program: str) -> None:
        """Raise FilterError if the program does not compile."""
        if program not in self._valid:
            await self._request(program, [])
            if len(self._valid) < _REMEMBERED_FILTERS:
                self._valid.add(program)

    async def apply(self, program: str, documents: Sequence[bytes]) -> list[bytes | FilterError]:
        """For each JSON document, the result as compact JSON with sorted keys, or the error that it caused.

        The documents' keys must be sorted too: libjq walks a map in the order in which it read it, and gojq sorts.
        No output gives null, and several give an array. Raises FilterLimit past a limit, and FilterError if the
        program does not compile.
        """
        return [
            result if isinstance(result, bytes) else FilterError(f"jq filter failed: {result}")
            for part in _parts(documents)
            for result in await self._request(program, part)
        ]

    async def apply_one(self, program: str, value: Json) -> Json:
        (result,) = await self.apply(program, [jsonio.dumps(value)])
        if isinstance(result, FilterError):
            raise result
        try:
            return jsonio.loads(result)
        except ValueError as error:
            raise FilterError(f"jq filter failed: its result is {error}") from error

    async def close(self) -> None:
        """End all workers. A later call starts a new one."""
        for worker in filter(None, (self._idle, *self._busy)):
            self._end(worker)
        self._idle = None
        for worker in list(self._ending):
            await worker.exit_code()
            self._ending.discard(worker)

    async def _request(self, program: str, documents: list[bytes]) -> list[bytes | str]:
        # However many bindings share a runaway filter, it cannot take every worker.
        async with self._shares.setdefault(program, asyncio.Semaphore(_MOST_WORKERS_FOR_ONE_FILTER)):
            worker = await self._take()
            answered = False
            try:
                reply: list[bytes | str] | str = await worker.ask((program, documents))
                answered = True
            except (EOFError, OSError):
                raise FilterLimit(f"jq filter {self._cause(await worker.exit_code())}") from None
            finally:
                self._give_back(worker, reusable=answered)
        if isinstance(reply, str):
            raise FilterError(f"jq filter does not compile: {reply}")
        return reply

    async def _take(self) -> "_Worker":
        """Requests are served in order. The first in line starts a worker if all the others are held up."""
        async with self._line:
            while self._idle is None:
                patience = max(self._busy.values(), default=-_PATIENCE_SECONDS) + _PATIENCE_SECONDS - time.monotonic()
                is_full = len(self._busy) >= _MOST_WORKERS
                if patience <= 0 and not is_full:
                    break
                self._freed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if is_full else patience):
                        await self._freed.wait()
            worker, self._idle = self._idle, None
            if worker and worker.has_exited():
                self._end(worker)
                worker = None
            worker = worker or await self._start()
            self._busy[worker] = time.monotonic()
            return worker

    async def _start(self) -> "_Worker":
        worker = _Worker(self._time_limit, self._memory_limit)
        try:
            await worker.receive()
        except BaseException as error:
            self._end(worker)
            if isinstance(error, EOFError | OSError):
                raise FilterError("the jq worker did not start; check that the jq package imports") from error
            raise
        return worker

    def _give_back(self, worker: "_Worker", *, reusable: bool) -> None:
        del self._busy[worker]
        if reusable and self._idle is None:
            self._idle = worker
        else:
            self._end(worker)
        self._freed.set()

    def _end(self, worker: "_Worker") -> None:
        """Kill it without waiting. It is reaped along with the next one, or on closing."""
        worker.kill()
        self._ending = {each for each in (*self._ending, worker) if not each.has_exited()}

    def _cause(self, exit_code: int) -> str:
        if exit_code == -signal.SIGALRM:
            return f"ran past its time limit of {self._time_limit:g}s for one object"
        if exit_code == -signal.SIGABRT:
            return f"ran past its memory limit of {self._memory_limit >> 20} MB"
        if exit_code == -signal.SIGSEGV:
            return "crashed its worker, most likely with a value that is too large or nested too deeply"
        how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
        return f"was stopped: its worker {how}"


class _Worker:
    def __init__(self, time_limit: float, memory_limit: int) -> None:
        command = [sys.executable, "-P", "-m", "addon_operator.filters.worker", str(time_limit), str(memory_limit)]
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            try:
                # Its own session keeps a terminal's Ctrl-C for the operator.
                self._process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError as error:
                self._socket.close()
                raise FilterError(f"the jq worker did not start: {error.strerror}") from error
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, request: object) -> Any:
        assert self._streams, "a new worker first says that it is ready"
        self._streams[1].write(encode(request))
        return await self.receive()

    async def receive(self) -> Any:
        if self._streams is None:
            self._streams = await asyncio.open_unix_connection(sock=self._socket, limit=_REQUEST_BYTES)
        reader = self._streams[0]
        (size,) = HEADER.unpack(await reader.readexactly(HEADER.size))
        return marshal.loads(await reader.readexactly(size))

    def kill(self) -> None:
        self._process.kill()
        if self._streams:
            self._streams[1].transport.abort()
        else:
            self._socket.close()

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    async def exit_code(self) -> int:
        """For a worker that is already on its way out, so the wait is a few milliseconds."""
        while (code := self._process.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(0.002)
        return code


def _parts(documents: Sequence[bytes]) -> Iterator[list[bytes]]:
    """A large batch goes in several requests, so other bindings get their turn in between."""
    part: list[bytes] = []
    size = 0
    for document in documents:
        part.append(document)
        size += len(document) + 200  # what a document costs beyond its text
        if size >= _REQUEST_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part
