"""What a release record holds, in the form in which Helm stores it."""

import base64
import gzip
from dataclasses import dataclass, field
from typing import NamedTuple

from addon_operator.chart.helm4_newlines import as_helm_3
from addon_operator.chart.manifests import Manifest, objects_in
from addon_operator.chart.renderer import off_loop
from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json


def decode(text: str, *, in_secret: bool) -> Json:
    data = base64.b64decode(text)
    data = base64.b64decode(data) if in_secret else data
    return jsonio.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)


def encode(release: Json, *, in_secret: bool) -> str:
    text = base64.b64encode(gzip.compress(jsonio.dumps(release)))
    return (base64.b64encode(text) if in_secret else text).decode()


class ChartVersion(NamedTuple):
    name: str
    version: str

    @classmethod
    def of(cls, chart_yaml: Json) -> "ChartVersion":
        return cls(str(chart_yaml.get("name", "")), str(chart_yaml.get("version", "")))

    def __str__(self) -> str:
        """As `helm list` shows it."""
        return f"{self.name}-{self.version}"


@dataclass
class Contents:
    """Of one revision, without the chart's files."""

    chart: ChartVersion
    values: dict[str, Json]
    description: str  # Helm's own, such as `Rollback to 2`
    text: str  # of its manifest
    hooks: list[Json]
    _parsed: Manifest | None = field(default=None, init=False)

    @classmethod
    def of(cls, release: Json) -> "Contents":
        return cls(
            ChartVersion.of((release.get("chart") or {}).get("metadata") or {}),
            release.get("config") or {},
            str((release.get("info") or {}).get("description", "")),
            release.get("manifest") or "",
            release.get("hooks") or [],
        )

    async def manifest(self) -> Manifest:
        self._parsed = self._parsed or await off_loop(len(self.text), self._parse)
        return self._parsed

    def _parse(self) -> Manifest:
        # Helm stores a hook without the last newline that a render shows.
        hooks = as_helm_3("\n---\n".join(hook["manifest"] for hook in self.hooks))
        return Manifest(self.text, objects_in(self.text), objects_in(hooks))

    @property
    def unfinished_hooks(self) -> list[Json]:
        """Those that Helm has started and not seen succeed."""
        started = (hook for hook in self.hooks if (hook.get("last_run") or {}).get("phase") in ("Running", "Failed"))
        return objects_in("\n---\n".join(hook["manifest"] for hook in started))
