"""Finds the files of `--base`: a directory, or a revision of the git repository that holds the working directory."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from addon_operator.errors import InvalidInput


@contextmanager
def checked_out(base: str) -> Iterator[Callable[[Path], Path]]:
    """Yields a function that gives the base's counterpart of a path. One that lies outside the checkout is its own."""
    if Path(base).is_dir():
        yield _counterparts(Path.cwd(), Path(base).absolute())
        return
    top = Path(_git(base, "rev-parse", "--show-toplevel"))
    commit = _git(base, "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}")
    with tempfile.TemporaryDirectory(prefix="addon-operator-base-") as folder:
        # With an index of its own, so that the repository is left as it is.
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        _git(base, "-C", str(top), "read-tree", commit, **index)
        _git(base, "-C", str(top), "checkout-index", "--all", f"--prefix={folder}/base/", **index)
        yield _counterparts(top, Path(folder, "base"))


def _counterparts(here: Path, there: Path) -> Callable[[Path], Path]:
    def counterpart(path: Path) -> Path:
        whole = Path(os.path.abspath(path))
        return there / whole.relative_to(here) if whole.is_relative_to(here) else whole

    return counterpart


def _git(base: str, *arguments: str, **env: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], env=os.environ | env, capture_output=True, text=True)
    except OSError as error:
        raise InvalidInput("--base", f"{base!r} is no directory, and git cannot be run: {error.strerror}") from None
    if done.returncode:
        raise InvalidInput("--base", f"{base!r} is neither a directory nor a git revision: {done.stderr.strip()}")
    return done.stdout.strip()
