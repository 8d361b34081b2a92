"""Manifests, and the objects and Helm hooks in them."""

import hashlib
import marshal
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from addon_operator.documents import jsonio, yamlio
from addon_operator.documents.jsonio import Json

KEEP = {"helm.sh/resource-policy": "keep"}
HELM_4_FILENAME = "postrenderer.helm.sh/postrender-filename"
_WORTH_REMEMBERING = 10_000  # characters

_BUILT_IN_GROUPS = {"", "apps", "autoscaling", "batch", "policy"} | {
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
        *("events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling"),
        "storage",
    )
}

Identity = tuple[str, str, str, str]  # group, kind, namespace and name


class Ref(NamedTuple):
    """Names one object."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def identity(self) -> Identity:
        """The same under every version of its API."""
        return self.group, self.kind, self.namespace, self.name

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


def is_custom(ref: Ref) -> bool:
    return ref.group not in _BUILT_IN_GROUPS


def ref_of(object: Json, namespace: str) -> Ref:
    """`namespace` is the release's. It fills in for a missing one, also in a kind that has no namespaces."""
    metadata = object["metadata"]
    names = object.get("apiVersion"), object.get("kind"), metadata.get("namespace") or namespace, metadata.get("name")
    return Ref(*(str(name or "") for name in names))


@dataclass(frozen=True)
class Manifest:
    text: str
    objects: list[Json]  # without Helm's hooks
    hooks: Sequence[Json] = ()
    as_rendered: str = ""  # before any change of ours, and with Helm's hooks
    unpatched: "Manifest | None" = None  # the objects before `release.patches`, if there are any

    @cached_property
    def checksum(self) -> str:
        return checksum(self.objects)

    @cached_property
    def lifecycle_hooks(self) -> list[Json]:
        """All but the tests, which no install, upgrade or uninstall runs."""
        return [hook for hook in self.hooks if hook_events(hook) - {"test", "test-success"}]


def hook_events(hook: Json) -> set[str]:
    return {event.strip().lower() for event in str(annotations_of(hook).get("helm.sh/hook", "")).split(",")} - {""}


def objects_in(manifest: str) -> list[Json]:
    return [object for _, document in documents(manifest) for object in flatten(document)]


def edited(manifest: str, edit: Callable[[Json], Json]) -> str:
    """The same documents with the comments that name their templates, and each object after `edit`."""

    def of(document: Json) -> Json:
        if is_list(document):
            return document | {"items": [*map(of, document["items"])]}
        return edit(document) if is_object(document) else document

    return "".join(f"---\n{source_comment(text)}{yamlio.dump(of(document))}" for text, document in documents(manifest))


def source_comment(text: str) -> str:
    return "".join(re.findall(r"^# Source: .*\n", text, re.MULTILINE)[:1])


def joined(objects: Sequence[Json]) -> str:
    return "".join(f"---\n{yamlio.dump(object)}" for object in objects)


def checksum(objects: Sequence[Json]) -> str:
    """Of the content alone, so that neither order, layout nor the version of Helm causes an upgrade."""
    return hashlib.md5(b"\n".join(sorted(map(jsonio.dumps, objects))), usedforsecurity=False).hexdigest()


def merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch that sets all of `new`, and removes what only `old` has."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: merge_patch(old.get(key), value) for key, value in new.items()}


def documents(manifest: str) -> Iterator[tuple[str, Json]]:
    for text in re.split(r"---(?<![^\n]---)[ \t]*\r?(?:\n|\Z)", manifest):
        for document in marshal.loads(_parsed_before(text)) if len(text) > _WORTH_REMEMBERING else _parsed(text):
            yield text, document


def _parsed(text: str) -> list[Json]:
    source = re.search(r"^# Source: (.*)", text, re.MULTILINE)
    return yamlio.load_all(text, f"rendered {source[1] if source else 'manifest'}", strict=False)


@lru_cache(maxsize=128)
def _parsed_before(text: str) -> bytes:
    """A large chart's CRDs and dashboards are in every render and record, and take seconds to parse each time."""
    return marshal.dumps(_parsed(text))


def flatten(document: Json) -> list[Json]:
    if is_list(document):
        return [object for item in document["items"] for object in flatten(item)]
    return [_without_filename(document)] if is_object(document) else []


def is_list(document: Json) -> bool:
    return (
        isinstance(document, dict)
        and str(document.get("kind")).endswith("List")
        and isinstance(document.get("items"), list)
    )


def is_object(document: Json) -> bool:
    return isinstance(document, dict) and isinstance(document.get("metadata"), dict)


def annotations_of(document: Json) -> dict[str, Json]:
    found = document["metadata"].get("annotations") if is_object(document) else None
    return found if isinstance(found, dict) else {}


def is_hook(document: Json) -> bool:
    return "helm.sh/hook" in annotations_of(document)


def labels_of(document: Json) -> dict[str, Json]:
    found = document["metadata"].get("labels") if is_object(document) else None
    return found if isinstance(found, dict) else {}


def _without_filename(object: Json) -> Json:
    """Helm 4 marks each object for the way through a post-renderer, and drops empty annotations after it."""
    metadata = {key: value for key, value in object["metadata"].items() if key != "annotations"}
    kept = {key: value for key, value in annotations_of(object).items() if key != HELM_4_FILENAME}
    return object | {"metadata": metadata | ({"annotations": kept} if kept else {})}
