"""Packs a modules directory so that the same files give the same digest, and pushes it to a registry."""

import io
import os
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from addon_operator.errors import InvalidInput, OperatorError
from addon_operator.sources.failures import SourceFailed
from addon_operator.sources.spec import OCI_TAG, check_url
from addon_operator.sources.unpacking import unpack
from addon_operator.sources.workspace import in_thread, workspace

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".venv", ".DS_Store"}
_VERSION_CONTROL = {".git", ".gitattributes", ".gitignore", ".gitmodules", ".hg", ".hgignore", ".jj", ".svn"}


def parse_target(url: str) -> str:
    """`oci://HOST/REPOSITORY:TAG`, as crane takes it."""
    repository, _, tag = url.rpartition(":")
    if not repository.startswith("oci://") or not OCI_TAG.fullmatch(tag):
        raise OperatorError("the URL must have the form oci://HOST/REPOSITORY:TAG")
    try:
        check_url(repository, "the URL")
    except ValueError as error:
        raise OperatorError(str(error)) from None
    return url.removeprefix("oci://")


def ignored_by_git(directory: Path) -> list[str]:
    """Of the files that would be packed. A chart's fetched dependencies do not count."""
    if not shutil.which("git"):
        return []
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
    done = subprocess.run(command, cwd=directory, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
    if done.returncode and b"not a git repository" not in done.stderr:
        raise InvalidInput(directory, f"git cannot tell which files it ignores: {os.fsdecode(done.stderr).strip()}")
    ignored = {PurePath(name) for name in os.fsdecode(done.stdout).split("\0")}
    packed = {PurePath(path.relative_to(directory)) for path in _files(directory)}
    return sorted(
        str(name) for name in ignored & packed if not name.match("charts/*.tgz") and name.name != "Chart.lock"
    )


async def push(directory: Path, added: Mapping[PurePath, bytes], target: str) -> str:
    """With the user's own registry login. `added` has more files, by relative path. Returns the digest."""
    async with workspace(None, as_user=True) as work:
        layer, trial = work.folder / "layer.tar", work.folder / "trial"
        await in_thread(lambda: pack(directory, added, layer))
        trial.mkdir()
        try:  # what no operator would take is not worth a tag
            await in_thread(lambda: unpack(layer, "modules", trial))
        except SourceFailed as error:
            raise InvalidInput(directory, error.problem) from None
        pushed = await work.save("crane", "append", "--oci-empty-base", "--new_layer=layer.tar", f"--new_tag={target}")
        return pushed.read_text().strip().rpartition("@")[2]


def pack(directory: Path, added: Mapping[PurePath, bytes], archive: Path) -> None:
    """It keeps what git would: files, their execute bits and links, but no times, owners or empty directories."""
    with tarfile.open(archive, "w") as tar:
        for name in sorted({*added, *(path.relative_to(directory) for path in _files(directory))}):
            path, entry = directory / name, tarfile.TarInfo(f"modules/{name}")
            if name in added:
                entry.size = len(added[name])
                tar.addfile(entry, io.BytesIO(added[name]))
            elif path.is_symlink():
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(entry)
            elif path.is_file():
                entry.size, entry.mode = path.stat().st_size, 0o755 if path.stat().st_mode & 0o100 else 0o644
                with path.open("rb") as content:
                    tar.addfile(entry, content)
            else:
                raise InvalidInput(path, "is not a file, a directory or a link")


def _files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name not in _CACHES | _VERSION_CONTROL:
            yield from _files(path) if path.is_dir() and not path.is_symlink() else [path]
