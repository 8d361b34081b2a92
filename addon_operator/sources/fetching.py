"""Finds and fetches a source's revisions. Both functions raise SourceFailed, and leave nothing behind if they fail.

`scratch` is the directory for temporary files, which hold credentials. It defaults to the system's.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from addon_operator.errors import describe
from addon_operator.sources import git, oci
from addon_operator.sources.credentials import SecretData, log_in
from addon_operator.sources.failures import Reason, SourceFailed
from addon_operator.sources.spec import COMMIT, DIGEST, Source
from addon_operator.sources.workspace import Workspace, remove, workspace


async def resolve(source: Source, secret_data: SecretData | None, scratch: os.PathLike[str] | None = None) -> str:
    """The commit or digest that the source's ref stands for now."""
    if source.ref and source.ref.kind in ("commit", "digest"):
        return source.ref.value
    async with _logged_in(source, source.url, secret_data, scratch) as work:
        return _checked(source, await (oci.resolve if source.scheme == "oci" else git.resolve)(work, source))


async def fetch(
    source: Source,
    revision: str,
    secret_data: SecretData | None,
    keys_data: SecretData | None,
    into: Path,
    scratch: os.PathLike[str] | None = None,
) -> Path:
    """Verify the revision, and make `into` its modules directory. `into` must not exist yet, and is returned."""
    into.mkdir(mode=0o700, parents=True)
    try:
        async with _logged_in(source, f"revision {revision}", secret_data, scratch) as work:
            download = oci.fetch if source.scheme == "oci" else git.fetch
            await download(work, source, _checked(source, revision), keys_data or {}, into)
    except BaseException:
        await remove(into)
        raise
    return into


@asynccontextmanager
async def _logged_in(
    source: Source, subject: str, secret_data: SecretData | None, scratch: os.PathLike[str] | None
) -> AsyncIterator[Workspace]:
    try:
        async with workspace(scratch) as work:
            log_in(work, source, secret_data or {})
            yield work
    except SourceFailed as error:
        problem = error.problem if error.reason is Reason.INVALID_SECRET else f"{subject}: {error.problem}"
        raise SourceFailed(error.reason, problem, source.name) from None
    except OSError as error:
        raise SourceFailed(Reason.FETCH_FAILED, f"{subject}: {describe(error)}", source.name) from None


def _checked(source: Source, revision: str) -> str:
    """It becomes an argument and perhaps a file's name, and a server or a user may have chosen it."""
    pattern, kind = (DIGEST, "sha256 digest") if source.scheme == "oci" else (COMMIT, "commit hash")
    if not pattern.fullmatch(revision):
        raise SourceFailed(Reason.FETCH_FAILED, f"{revision[:100]!r} is not a full {kind}")
    return revision
