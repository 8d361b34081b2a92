"""Takes the modules directory out of a tar archive that nobody has vouched for.

Links are made last, so nothing is ever written through one. tarfile's own filters make them in passing, and have had
ways round them in the Python versions that we support.
"""

import gzip
import io
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from addon_operator.sources import limits
from addon_operator.sources.failures import Reason, SourceFailed

_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"


def unpack(archive: Path, path: str, into: Path, *, gzipped: bool = False) -> None:
    """Put what is below `path` into the empty directory `into`. After an error, the caller removes that."""
    try:
        with (
            gzip.open(archive) if gzipped else archive.open("rb") as stream,
            tarfile.open(fileobj=_Limited(stream), mode="r|") as tar,
        ):
            links = _write_files(tar, PurePosixPath(path), into)
            stream.seek(tar.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end
                raise tarfile.ReadError("it is damaged or cut short")
        _make_links(links, into)
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        raise _refused(f"it is not a {'tar+gzip' if gzipped else 'tar'} archive: {error}") from None
    if not any(into.iterdir()):
        raise no_directory(path)


def no_directory(path: str) -> SourceFailed:
    return _refused(f"it has no directory {path!r} with files in it; spec.path names the modules directory")


def _write_files(tar: tarfile.TarFile, path: PurePosixPath, into: Path) -> dict[Path, tarfile.TarInfo]:
    """Returns the symbolic links that are still to be made."""
    links: dict[Path, tarfile.TarInfo] = {}
    size = 0
    for count, entry in enumerate(tar, 1):
        if count > limits.ENTRIES:
            raise _refused(f"it has more than the limit of {limits.ENTRIES:,} files and directories")
        if (size := size + entry.size) > limits.BYTES:
            raise limits.too_large()
        if _climbs(name := PurePosixPath(entry.name)):
            raise _refused(f"the path {entry.name!r} leaves its directory")
        if len(name.parts) > limits.DEPTH:
            raise _refused(f"its directories are nested deeper than the limit of {limits.DEPTH}")
        if path not in name.parents:
            continue
        target = into / name.relative_to(path)
        try:
            (target if entry.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
            if entry.issym():
                if _climbs(PurePosixPath(os.path.normpath(name.relative_to(path).parent / entry.linkname))):
                    raise _leaves(entry)
                links[target] = entry
            elif entry.islnk():
                if _climbs(original := PurePosixPath(entry.linkname)) or path not in original.parents:
                    raise _leaves(entry)
                os.link(into / original.relative_to(path), target)
            elif not entry.isdir():
                _write_file(tar, entry, target)
        except (FileExistsError, NotADirectoryError):
            raise _clash(entry) from None
    return links


def _write_file(tar: tarfile.TarFile, entry: tarfile.TarInfo, target: Path) -> None:
    if not entry.isfile() or not (content := tar.extractfile(entry)):
        raise _refused(f"{entry.name!r} is not a file, a directory or a link")
    if (start := content.read(len(_LFS_POINTER))) == _LFS_POINTER:
        raise _refused(f"{entry.name!r} is a Git LFS pointer, and such files are not fetched")
    with target.open("xb") as file:
        file.write(start)
        shutil.copyfileobj(content, file)
    target.chmod(entry.mode & 0o755 | 0o600)


def _make_links(links: dict[Path, tarfile.TarInfo], into: Path) -> None:
    for link, entry in links.items():
        if os.path.lexists(link):
            raise _clash(entry)
        link.symlink_to(entry.linkname)
    for link, entry in links.items():
        try:
            target = Path(os.path.realpath(link, strict=True))
        except (OSError, RecursionError):
            raise _refused(f"the link {entry.name!r} leads nowhere") from None
        if not target.is_relative_to(into.resolve()):
            raise _leaves(entry)


class _Limited(io.RawIOBase):
    """Headers count too: tarfile reads a long one into memory before it shows us the entry."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream

    def read(self, size: int = -1) -> bytes:
        if self._stream.tell() > limits.BYTES:
            raise limits.too_large()
        return self._stream.read(size)


def _climbs(path: PurePosixPath) -> bool:
    return path.is_absolute() or ".." in path.parts


def _leaves(link: tarfile.TarInfo) -> SourceFailed:
    return _refused(f"the link {link.name!r} leaves the modules directory, for {link.linkname!r}")


def _clash(entry: tarfile.TarInfo) -> SourceFailed:
    return _refused(f"{entry.name!r} clashes with another entry of the archive")


def _refused(problem: str) -> SourceFailed:
    return SourceFailed(Reason.INVALID_CONTENT, problem)
