"""Strategic merge patches, through `kubectl patch --local`, which knows by which key each built-in list merges."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from addon_operator import processes
from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.settings import user_cache

_SECONDS = 60
_OUTPUT_LIMIT = 256 * 2**20
_NOT_BUILT_IN = "try --type merge"


async def merged(objects: Sequence[Json], patch: dict[str, Json], scratch: Path) -> list[Json]:
    """The objects must be of one kind and version. Raises ValueError if the patch does not fit them."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix="patch-") as folder:
        Path(folder, "objects.json").write_bytes(b"\n".join(map(jsonio.for_helm, objects)))
        Path(folder, "patch.json").write_bytes(jsonio.for_helm(patch))
        try:
            return await _patch(folder, "strategic")
        except ValueError as error:
            if _NOT_BUILT_IN not in str(error):
                raise
        if any(directive in jsonio.dumps(patch) for directive in (b'"$patch":', b'"$retainKeys":')):
            raise ValueError("it is not a built-in kind, so it merges as JSON does, which has no $patch or $retainKeys")
        return await _patch(folder, "merge")


async def _patch(folder: str, type: str) -> list[Json]:
    files = f"--filename={folder}/objects.json", f"--patch-file={folder}/patch.json"
    command = [_find_kubectl(), "patch", "--local", f"--type={type}", *files, '--output=jsonpath={@}{"\\n"}']
    stdout, stderr = processes.Capture(_OUTPUT_LIMIT), processes.Capture(2**20)
    ended = await processes.run(command, {"KUBECONFIG": os.devnull, "HOME": folder}, stdout, stderr, _SECONDS)
    if ended.code:
        # kubectl goes on to print the map that it stumbled over, and that may be a Secret's.
        said = stderr.text().strip().removeprefix("error: ")
        before, found, _ = said.partition("map[")
        raise ValueError(f"kubectl patch: {before}{'…' + said.rpartition(']')[2] if found else ''}"[:1000])
    return [jsonio.loads(line) for line in bytes(stdout.data).splitlines()]


def _find_kubectl() -> str:
    """The one on PATH, or else the newest that `addon-operator dev` installed."""
    cached = sorted(user_cache().glob("tools/kubernetes-server-*/.complete"))
    if found := shutil.which("kubectl") or (cached and cached[-1].parent / "bin" / "kubectl"):
        return str(found)
    raise OperatorError(
        "a strategic merge patch needs kubectl on PATH. Install it, or let `addon-operator dev --once` fetch it"
    )
