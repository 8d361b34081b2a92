"""A ModuleSource with the Secrets that it names, from its ref to a modules directory."""

import asyncio
import base64
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from addon_operator.errors import InvalidInput, describe
from addon_operator.kube.api import Api, ApiError
from addon_operator.kube.discovery import SECRETS
from addon_operator.modules.source_directory import SourceDirectory, short
from addon_operator.settings import Settings
from addon_operator.sources import fetching
from addon_operator.sources.credentials import SecretData
from addon_operator.sources.failures import Reason, SourceFailed
from addon_operator.sources.outlining import outlined
from addon_operator.sources.spec import Source
from addon_operator.sources.workspace import in_thread, remove


@dataclass(frozen=True)
class Remote:
    """Its methods raise SourceFailed."""

    source: Source
    settings: Settings
    credentials: SecretData | None = field(repr=False)
    keys: SecretData | None = field(repr=False)

    @classmethod
    async def of(cls, source: Source, api: Api, settings: Settings) -> "Remote":
        names = source.secret, source.verify_secret
        return cls(source, settings, *await asyncio.gather(*(_data(api, settings, source, name) for name in names)))

    async def resolve(self, scratch: os.PathLike[str]) -> str:
        return await fetching.resolve(self.source, self.credentials, scratch)

    async def fetch(self, revision: str, scratch: os.PathLike[str]) -> SourceDirectory:
        """Into a new directory in `scratch`, which the caller removes with `discard`."""
        home = Path(tempfile.mkdtemp(prefix=f"{self.source.name}-", dir=scratch)).resolve()
        into = home / short(revision).removeprefix("sha256:").replace("/", "")
        try:
            await fetching.fetch(self.source, revision, self.credentials, self.keys, into, scratch)
            return await in_thread(lambda: outlined(self.source, revision, into, self.settings))
        except BaseException as error:
            await remove(home)
            if isinstance(error, InvalidInput | OSError):
                raise self.invalid(revision, into, error) from None
            raise

    def invalid(self, revision: str, fetched: Path, error: Exception) -> SourceFailed:
        """Files are named by their paths in the source."""
        problem = describe(error).replace(str(fetched), self.source.path)
        return SourceFailed(Reason.INVALID_CONTENT, f"revision {revision}: {problem}", self.source.name)


async def discard(fetched: Path) -> None:
    await remove(fetched.parent)


async def _data(api: Api, settings: Settings, source: Source, name: str | None) -> SecretData | None:
    if name is None:
        return None
    try:
        secret = await api.get(SECRETS, settings.namespace, name)
    except ApiError as error:
        raise SourceFailed(Reason.INVALID_SECRET, f"Secret {name} cannot be read: {error}", source.name) from None
    if secret is None:
        raise SourceFailed(Reason.INVALID_SECRET, f"there is no Secret {settings.namespace}/{name}", source.name)
    return {key: base64.b64decode(text) for key, text in (secret.get("data") or {}).items()}
