"""Runs git, crane and cosign in a private directory, under limits of time and size, and with secrets masked."""

import asyncio
import os
import re
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from addon_operator import processes
from addon_operator.errors import OperatorError
from addon_operator.settings import user_cache
from addon_operator.sources import limits
from addon_operator.sources.failures import Reason, SourceFailed

T = TypeVar("T")

_INHERITED = re.compile("PATH|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(?i:(https|no)_proxy)")
# The kernel stops any file at the limit, however much a server sends. A core dump would hold credentials.
_LIMITED = 'cd "$1" && ulimit -c 0 && ulimit -f "$2" && exec >"$3" && shift 3 && exec "$@"'
_ERROR_SHOWN = 1_000


class ProgramFailed(SourceFailed):
    """It ran to its end, and `said` is its complaint."""

    def __init__(self, command: str, said: str, ended: processes.Exit) -> None:
        super().__init__(Reason.FETCH_FAILED, f"{command}: {said}" if said else f"{command} {ended}")
        self.said = said


class Workspace:
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self.folder, self.env = folder, dict(env)
        self.secrets: set[str] = set()
        installed = [str(done.parent / "bin") for done in sorted(user_cache().glob("tools/*/.complete"), reverse=True)]
        self.env["PATH"] = os.pathsep.join([*map(os.path.abspath, os.get_exec_path(env)), *installed])

    def write(self, name: str, content: bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_bytes(content)
        return path

    async def ask(self, *command: str, seconds: float | None = None) -> str:
        """The standard output of a command that prints little."""
        output = await self.save(*command, seconds=seconds or limits.REQUEST_SECONDS)
        if output.stat().st_size > limits.LISTING_BYTES:
            raise SourceFailed(
                Reason.FETCH_FAILED, f"{command[0]} {command[1]} printed more than {limits.LISTING_BYTES >> 20} MB"
            )
        return output.read_text(errors="replace")

    async def save(self, *command: str, seconds: float | None = None) -> Path:
        """A file with the standard output, which the next command overwrites."""
        name, output, stderr = " ".join(command[:2]), self.folder / "output", processes.Capture(2**16)
        if not shutil.which(command[0], path=self.env["PATH"]):
            raise SourceFailed(Reason.FETCH_FAILED, f"{command[0]} is not on PATH")
        limited = ["/bin/sh", "-c", _LIMITED, "sh", str(self.folder), str(limits.BYTES // 512), str(output), *command]
        try:
            ended = await processes.run(limited, self.env, stderr, stderr, seconds or limits.TRANSFER_SECONDS)
        except OperatorError as error:
            raise SourceFailed(Reason.FETCH_FAILED, f"{name} {error}") from None
        if not ended.code:
            return output
        if any(file.stat().st_size >= limits.BYTES for file in self.folder.rglob("*")):
            raise limits.too_large()
        if ended.code == -signal.SIGPIPE:  # git then dies without a word
            raise SourceFailed(Reason.FETCH_FAILED, f"{name}: the server closed the connection")
        raise ProgramFailed(name, complaint(stderr.text(), self.secrets), ended)


def complaint(stderr: str, secrets: set[str]) -> str:
    """One line. A server's own words are in it, and those may repeat the credentials."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        stderr = stderr.replace(secret, "***")
    # crane and cosign log their attempts first, and cosign says its error twice.
    last = f"\n{stderr}".rpartition("\nError: ")[2].partition("\nerror during command execution")[0]
    return " ".join("".join(c if c.isprintable() else " " for c in last).split())[:_ERROR_SHOWN]


@asynccontextmanager
async def workspace(scratch: os.PathLike[str] | None, *, as_user: bool = False) -> AsyncIterator[Workspace]:
    """Unless `as_user`, programs see none of the user's settings and logins, but for proxies and trusted CAs."""
    folder = Path(tempfile.mkdtemp(prefix="source-", dir=scratch and Path(scratch))).absolute()
    try:
        inherited = {name: text for name, text in os.environ.items() if _INHERITED.fullmatch(name)}
        yield Workspace(folder, os.environ if as_user else inherited | {"HOME": str(folder), "TMPDIR": str(folder)})
    finally:
        await remove(folder)


async def remove(folder: Path) -> None:
    await in_thread(lambda: shutil.rmtree(folder, ignore_errors=True))


async def in_thread(work: Callable[[], T]) -> T:
    """A thread cannot be stopped, so cancellation waits for it. Otherwise it would write after the cleanup."""
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(Exception):
            await running
        raise
