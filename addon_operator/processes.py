"""Runs hooks, scripts and helm: each in a process group of its own, under a time limit, without blocking the loop."""

import asyncio
import errno
import os
import resource
import signal
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from addon_operator.errors import OperatorError

DRAIN_SECONDS = 1.0
GRACE_SECONDS = 1.0

Sink = Callable[[bytes], None]


class TimedOut(OperatorError):
    pass


@dataclass(frozen=True)
class Exit:
    code: int
    usage: resource.struct_rusage

    def __str__(self) -> str:
        return f"was killed by signal {-self.code}" if self.code < 0 else f"exited with code {self.code}"


class Capture:
    """A sink that keeps the last `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.data, self.limit, self.overflowed = bytearray(), limit, False

    def __call__(self, chunk: bytes) -> None:
        self.data += chunk
        if len(self.data) > self.limit:
            del self.data[: -self.limit]
            self.overflowed = True

    def text(self) -> str:
        return ("…" if self.overflowed else "") + self.data.decode(errors="replace").strip()


class Slots:
    """Limits how many processes are at work. One that takes long is most likely waiting, and stops counting."""

    def __init__(self, count: int, busy_seconds: float) -> None:
        self._free, self._busy_seconds = asyncio.Semaphore(count), busy_seconds

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()
        held = [self._free]

        def release() -> None:
            if held:
                held.pop().release()

        timer = asyncio.get_running_loop().call_later(self._busy_seconds, release)
        try:
            yield
        finally:
            timer.cancel()
            release()


async def run(
    command: Sequence[str], env: Mapping[str, str], stdout: Sink, stderr: Sink, timeout: float | None = None
) -> Exit:
    """Wait for the process itself, then briefly for children that hold its pipes.

    Past the time limit, or on cancellation, the whole group is killed.
    """
    with _Pipe(stdout) as out, _Pipe(stderr) as err:
        try:
            pid = _spawn(command, env, out.inlet, err.inlet)
        except OSError as error:
            raise OperatorError(f"cannot be started: {_why_not_started(command[0], error)}") from None
        finally:
            os.close(out.inlet)
            os.close(err.inlet)
        ended = _reap(pid)
        try:
            await asyncio.wait([ended], timeout=timeout or None)
        finally:
            if overdue := not ended.done():
                await _kill_group(pid, ended)
        if overdue:
            raise TimedOut(f"was killed at its time limit of {timeout:g}s")
        if not (out.closed.done() and err.closed.done()):
            await asyncio.wait([out.closed, err.closed], timeout=DRAIN_SECONDS)
        return ended.result()


def _spawn(command: Sequence[str], env: Mapping[str, str], stdout: int, stderr: int) -> int:
    """`subprocess` takes three times as long, and asyncio's wrapper adds a thread and hides the CPU time used."""
    files = [
        (os.POSIX_SPAWN_DUP2, stdout, 1),
        (os.POSIX_SPAWN_DUP2, stderr, 2),
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
    ]
    ignored_by_python = signal.SIGPIPE, signal.SIGXFSZ
    spawn = os.posix_spawn if os.sep in command[0] else os.posix_spawnp
    return spawn(command[0], list(command), env, file_actions=files, setpgroup=0, setsigdef=ignored_by_python)


class _Pipe:
    def __init__(self, sink: Sink) -> None:
        self._sink, self._loop = sink, asyncio.get_running_loop()
        self._outlet, self.inlet = os.pipe()
        self.closed = self._loop.create_future()
        self._loop.add_reader(self._outlet, self._read)

    def _read(self) -> None:
        if chunk := os.read(self._outlet, 65536):
            self._sink(chunk)
        else:
            self._loop.remove_reader(self._outlet)
            self.closed.set_result(None)

    def __enter__(self) -> "_Pipe":
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.remove_reader(self._outlet)
        os.close(self._outlet)


def _reap(pid: int) -> "asyncio.Future[Exit]":
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[Exit] = loop.create_future()

    def wait() -> Exit:
        _, status, usage = os.wait4(pid, 0)
        return Exit(os.waitstatus_to_exitcode(status), usage)

    def collect() -> None:
        loop.remove_reader(handle)
        os.close(handle)
        ended.set_result(wait())

    try:
        handle = os.pidfd_open(pid)
    except (AttributeError, OSError):  # macOS, or Linux before 5.3
        threading.Thread(target=lambda: loop.call_soon_threadsafe(ended.set_result, wait()), daemon=True).start()
    else:
        loop.add_reader(handle, collect)
    return ended


async def _kill_group(group: int, ended: "asyncio.Future[Exit]") -> None:
    try:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGTERM)
        await asyncio.wait([ended], timeout=GRACE_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    await asyncio.wait([ended], timeout=GRACE_SECONDS)


def _why_not_started(program: str, error: OSError) -> str:
    """The kernel reports a missing interpreter as a missing file, which sends people the wrong way."""
    with suppress(OSError), open(program, "rb") as file:
        first = file.readline(256)
        if first.startswith(b"\xef\xbb\xbf"):
            return "it starts with a byte order mark; save it without one"
        if first.startswith(b"#!") and first.endswith(b"\r\n"):
            return "its #! line ends in CRLF; save it with Unix line ends"
        if first.startswith(b"#!") and error.errno == errno.ENOENT:
            return f"its interpreter {first[2:].decode(errors='replace').strip()} does not exist"
        if error.errno == errno.ENOEXEC:
            return "it has no #! line and is no program for this machine"
    return error.strerror or str(error)


def become_init() -> None:
    """As PID 1, fork: the parent stays to reap orphans and pass on signals, and only the child returns.

    Reaping in the operator itself could take the exit code of a hook that it is waiting for.
    """
    if os.getpid() != 1 or (child := os.fork()) == 0:
        return
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(child, received))
    while (reaped := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(reaped[1])
    os._exit(code if code >= 0 else 128 - code)
