"""What a release is made from."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.helm.chart.crd_files import MAY_READ_CRDS
from addon_operator.helm.chart.files import Chart
from addon_operator.helm.render.manifests import MAINTENANCE, Stamp
from addon_operator.modules.catalog import Module

if TYPE_CHECKING:  # the client takes longer to import than an offline render takes to run
    from addon_operator.kube.discovery import Served


class ReleaseKey(NamedTuple):
    """Where a release lives."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Inputs:
    """Everything that decides what a release holds, but for the cluster."""

    place: ReleaseKey
    module: Module
    chart: Chart
    values: dict[str, Json]
    stamp: Stamp

    @cached_property
    def values_json(self) -> bytes:
        return jsonio.for_helm(self.values)

    @property
    def maintenance(self) -> bool:
        return MAINTENANCE in self.stamp.labels

    def _mentions(self, *patterns: bytes) -> bool:
        """Templates can be smuggled in through values and files, for `tpl` to run."""
        if self.chart.mentions(*patterns):
            return True
        return self.chart.mentions(rb"tpl\b(?<!\wtpl)") and (
            all(re.search(pattern, self.values_json) for pattern in patterns)
            or self.chart.mentions(*patterns, anywhere=True)
        )

    @cached_property
    def calls_lookup(self) -> bool:
        # The plain word first: it is found a hundred times faster, and a chart's CRDs may be megabytes.
        return self._mentions(rb"lookup\s", rb"(?:\{\{-?|[(|=]|\b(?:if|with|range))\s*lookup\s")

    @cached_property
    def reads_crds(self) -> bool:
        """If not, helm is not given `crds/`, which it would store in the release's record."""
        return self._mentions(MAY_READ_CRDS)

    @cached_property
    def asks_for_apis(self) -> bool:
        return self._mentions(rb"Capabilities(?!\.(?:KubeVersion|HelmVersion))")

    @cached_property
    def knows_its_revision(self) -> bool:
        """Then a real install or upgrade renders differently from the render that decides on it."""
        return self._mentions(rb"\.(?:IsInstall|IsUpgrade|Revision)\b")

    def likely_renders_unlike(self, values: Mapping[str, Json]) -> bool:
        """A guess: a chart uses all of its own values, and the shared ones that it names."""
        for key in self.values.keys() | values.keys():
            new, old = self.values.get(key) or {}, values.get(key) or {}
            if key not in ("global", "public") or not (isinstance(new, dict) and isinstance(old, dict)):
                if new != old:
                    return True
                continue
            changed = [name for name in new.keys() | old.keys() if new.get(name) != old.get(name)]
            if any(self.chart.mentions(rb"\.%b\b" % re.escape(name.encode())) for name in changed):
                return True
        return False

    def digest(self, served: "Served") -> str:
        cluster = [served.version, served.apis if self.asks_for_apis else ()]
        rest = jsonio.dumps([self.chart.digest, self.module.definition.digest, dict(self.stamp.labels), cluster])
        return hashlib.sha256(rest + self.values_json).hexdigest()[:40]
