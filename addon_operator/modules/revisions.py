"""A module's files at one time."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from addon_operator.errors import OperatorError

_NOT_CONTENT = ("__pycache__", ".pytest_cache", ".git")


@dataclass(frozen=True)
class Revision:
    origin: Path  # where the module was found; it may lead through links
    target: tuple[str, str]  # where they led
    digest: str

    @classmethod
    def of(cls, origin: Path) -> "Revision":
        target = target_of(origin)
        return cls(origin, target, digest_of(Path(target[0])))

    def is_swapped(self) -> bool:
        return target_of(self.origin) != self.target

    def check(self) -> None:
        """Raises if the files are being replaced, as half of them would make a wrong release. It may read them all."""
        if self.is_swapped() and digest_of(Path(self.target[0])) != self.digest:
            raise OperatorError(f"{self.origin} has been replaced, and its new files are not loaded yet")


def target_of(directory: Path) -> tuple[str, str]:
    """Changes when a link is swapped: one on the way to the directory, or `..data` in a mounted ConfigMap."""
    real = os.path.realpath(directory)
    return real, os.readlink(f"{real}/..data") if os.path.islink(f"{real}/..data") else ""


def digest_of(directory: Path) -> str:
    """Of the names, contents and execute bits below it."""
    hashed, seen = hashlib.sha256(), set()
    for folder, folders, files in os.walk(directory, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and _is_content(name))
        for name in sorted(filter(_is_content, files)):
            path = os.path.join(folder, name)
            hashed.update(os.fsencode(os.path.relpath(path, directory)) + b"\0" + digest_of_file(path))
    return hashed.hexdigest()


def _is_content(name: str) -> bool:
    return name not in _NOT_CONTENT and not name.startswith("..")


def digest_of_file(path: str) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b"unreadable"  # whoever needs it says so
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest() + (b"x" if os.stat(path).st_mode & 0o111 else b"-")
