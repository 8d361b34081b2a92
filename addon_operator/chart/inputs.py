"""What a release is made from."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from addon_operator.chart.crd_files import MAY_READ_CRDS
from addon_operator.chart.files import Chart
from addon_operator.chart.transform import Transform
from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.documents.paths import ABSENT, Steps, leaves, with_value
from addon_operator.modules.catalog import Module
from addon_operator.values.keys import GLOBAL, PUBLIC

if TYPE_CHECKING:  # the client takes longer to import than an offline render takes to run
    from addon_operator.kube.discovery import Served

_ACTION = re.compile(rb"\{\{.*?\}\}", re.DOTALL)
_KEY = re.compile(rb'\.(\w+)(?=(\.?))|\\?["`]([^"`\\\s]+)\\?["`]')


class ReleaseKey(NamedTuple):
    """Where a release lives."""

    namespace: str
    name: str

    @classmethod
    def of(cls, module: Module, namespace: str) -> "ReleaseKey":
        """Where module.yaml puts it. `namespace` is the operator's."""
        return cls(module.definition.namespace or namespace, module.release_name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Inputs:
    """Everything that decides what a release holds, but for the cluster."""

    release: ReleaseKey
    module: Module
    chart: Chart
    values: dict[str, Json]
    transform: Transform
    secrets: frozenset[Steps] = frozenset()  # the paths of the global and public values that are masked
    hook_values: dict[str, Json] | None = None  # `$values`, if a patch reads it

    @cached_property
    def values_json(self) -> bytes:
        return jsonio.for_helm(self.values)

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
    def may_be_random(self) -> bool:
        return self._mentions(rb"\b(?:rand[A-Z]\w+|uuidv4|gen[A-Z]\w+|htpasswd|bcrypt|encryptAES|shuffle|now)\b")

    @cached_property
    def asks_for_apis(self) -> bool:
        return self._mentions(rb"Capabilities(?!\.(?:KubeVersion|HelmVersion))")

    @cached_property
    def tells_install_from_upgrade(self) -> bool:
        return self._mentions(rb"Is(?:Install|Upgrade)")

    @cached_property
    def reads_revision(self) -> bool:
        return self._mentions(rb"Revision", rb'\.Revision\b|Release\s+"Revision')

    def digest(self, served: "Served | None") -> str:
        cluster = [served.version, served.apis if self.asks_for_apis else ()] if served else []
        rest = jsonio.dumps([self.chart.digest, self.module.definition.digest, self.transform.fingerprint, cluster])
        if self.module.definition.release_name:  # so that the record learns a module's new name
            rest += self.module.name.encode()
        rest += jsonio.dumps(self.hook_values) if self.hook_values else b""
        return hashlib.sha256(rest + self.values_json).hexdigest()[:40]

    @cached_property
    def named_digest(self) -> str:
        """Of the chart, its patches, our labels, its own values and the shared ones that it names."""
        own = {key: value for key, value in self.values.items() if key not in (GLOBAL, PUBLIC)}
        shared = [(path, value) for path, value in self._shared_values() if self._names(path)]
        named = [self.chart.digest, self.transform.fingerprint, own, shared]
        named += [[str(patch.target), patch.change] for patch in self.module.definition.patches]
        return hashlib.sha256(jsonio.dumps(named)).hexdigest()[:40]

    def without_unnamed_secrets(self) -> "Inputs":
        """Itself, if the chart names all the secrets that it is given."""
        values = self.values
        for path, _ in self._shared_values() if self.secrets else ():
            if path in self.secrets and not self._names(path):
                values = with_value(values, path, ABSENT)
        return self if values is self.values else replace(self, values=values)

    def _shared_values(self) -> list[tuple[Steps, Json]]:
        return list(leaves({key: self.values[key] for key in (GLOBAL, PUBLIC) if self.values.get(key)}))

    def _names(self, path: Steps) -> bool:
        """Whether a template names this shared value, or takes whole a map that holds it."""
        entered, taken = self._named_keys
        root, *keys = (str(step).encode() for step in path)
        for key in keys:
            if key in taken:
                return True
            if key not in entered:  # `range .Values.global` gets to a key without naming those above it
                return root in taken and not taken.isdisjoint(keys)
        return True

    @cached_property
    def _named_keys(self) -> tuple[set[bytes], set[bytes]]:
        entered, taken = self.chart.found_by("keys", lambda: _keys_in(_texts(self.chart)))
        also_entered, also_taken = _keys_in([self.values_json])  # `tpl` can run values and files too
        return entered | also_entered, taken | also_taken


def _keys_in(texts: list[bytes]) -> tuple[set[bytes], set[bytes]]:
    """Those that a template goes on from, as from `a` in `.a.b`, and those whose value it takes."""
    entered: set[bytes] = set()
    taken: set[bytes] = set()
    for field, goes_on, quoted in _KEY.findall(b" ".join(b" ".join(_ACTION.findall(text)) for text in texts)):
        (entered if goes_on else taken).add(field or quoted)
    return entered, taken


def _texts(chart: Chart) -> list[bytes]:
    own = [text for name, text in chart.files.items() if not name.startswith(("charts/", "crds/")) and b"{{" in text]
    return [*own, *(text for subchart in chart.subcharts for text in _texts(subchart))]
