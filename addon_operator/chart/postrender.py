"""Lets the operator edit a manifest on its way through helm.

A post-renderer is a program. Starting Python for it would cost more than the render, so ours is a few lines of
shell that hand the manifest to the running operator and wait for the answer.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from addon_operator.chart.helm import Helm
from addon_operator.documents import jsonio

PLUGIN = "addon-operator"

# The pipes are opened both ways first, so that the script ends, and does not hang, if the operator is gone.
_SCRIPT = """\
export LC_ALL=C
cat >"$1/rendered" || exit
exec 3<>"$1/answer" 4<"$1/answer" 3>&- 5<>"$1/question"
echo >&5
read -r answer <&4 && [ "$answer" = ready ] && exec cat "$1/edited"
"""


async def _flags(helm: Helm, folder: Path) -> list[str]:
    """The script is an argument and not a file: Helm 3 would take an empty one's silence for an empty release."""
    arguments = [f"--post-renderer-args={argument}" for argument in ("-c", _SCRIPT, "sh", folder)]
    if await helm.major() < 4:
        return ["--post-renderer=/bin/sh", *arguments]
    # Helm 4 wants a plugin. Other helms may be reading its file, so that is replaced whole.
    plugin = {"apiVersion": "v1", "name": PLUGIN, "version": "1.0.0", "type": "postrenderer/v1"}
    runtime = {"runtime": "subprocess", "runtimeConfig": {"platformCommand": [{"command": "/bin/sh"}]}}
    (folder / "plugin.yaml").write_bytes(jsonio.for_helm(plugin | runtime))
    (helm.plugins / PLUGIN).mkdir(parents=True, exist_ok=True)
    (folder / "plugin.yaml").replace(helm.plugins / PLUGIN / "plugin.yaml")
    return [f"--post-renderer={PLUGIN}", *arguments]


@asynccontextmanager
async def post_renderer(helm: Helm, folder: Path, edit: Callable[[str], Awaitable[str]]) -> AsyncIterator[list[str]]:
    """Yields helm's flags. If `edit` raises, helm stops before it has changed anything, and that error is raised."""
    flags = await _flags(helm, folder)
    loop, asked = asyncio.get_running_loop(), asyncio.Event()
    question, answer = (_open_pipe(folder / name) for name in ("question", "answer"))
    errors: list[Exception] = []

    async def serve() -> None:
        while True:
            await asked.wait()
            asked.clear()
            try:
                edited = await edit((folder / "rendered").read_bytes().decode(errors="replace"))
                (folder / "edited").write_bytes(edited.encode() or b"---\n")  # Helm refuses empty output
            except Exception as error:
                errors.append(error)
            os.write(answer, b"no\n" if errors else b"ready\n")

    def hear() -> None:
        os.read(question, 64)
        asked.set()

    loop.add_reader(question, hear)
    server = asyncio.create_task(serve(), name="post-renderer")
    try:
        yield flags
    except Exception:
        if errors:
            raise errors[0] from None
        raise
    finally:
        server.cancel()
        loop.remove_reader(question)
        os.close(question)
        os.close(answer)


def _open_pipe(path: Path) -> int:
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)
