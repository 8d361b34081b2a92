"""Rendered manifests: the objects in them, and the labels that the operator adds."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from addon_operator.documents import jsonio, yamlio
from addon_operator.documents.jsonio import Json

MAINTENANCE = "maintenance.deckhouse.io/no-resource-reconciliation"
KEEP = {"helm.sh/resource-policy": "keep"}
_HELM_4_FILENAME = "postrenderer.helm.sh/postrender-filename"


class Ref(NamedTuple):
    """`namespace` is the release's if the object names none, also for a kind that has no namespaces."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @property
    def identity(self) -> tuple[str, ...]:
        """The same under every version of its API."""
        return self.api_version.rpartition("/")[0], self.kind, self.namespace, self.name

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


def ref_of(object: Json, namespace: str) -> Ref:
    metadata = object["metadata"]
    names = object.get("apiVersion"), object.get("kind"), metadata.get("namespace") or namespace, metadata.get("name")
    return Ref(*(str(name or "") for name in names))


@dataclass(frozen=True)
class Stamp:
    """What the operator adds to every object of a release."""

    labels: Mapping[str, str]
    own_namespace: str

    def apply(self, object: Json) -> Json:
        if _is_list(object):
            return object | {"items": [self.apply(item) for item in object["items"]]}
        if not _is_object(object):
            return object  # Helm says what is wrong with it
        metadata = _with_entries(object["metadata"], "labels", self.labels)
        if (object.get("kind"), metadata.get("name")) == ("Namespace", self.own_namespace):
            metadata = _with_entries(metadata, "annotations", KEEP)
        return object | {"metadata": metadata}


@dataclass(frozen=True)
class Manifest:
    text: str
    objects: list[Json]  # without Helm's hooks
    hooks: Sequence[Json] = ()

    @cached_property
    def checksum(self) -> str:
        return checksum(self.objects)


def stamp(
    manifest: str, added: Stamp, *, hooks: bool = True, mend: Callable[[Json], Json] = lambda document: document
) -> Manifest:
    """Helm's hooks get no labels; without `hooks` they are left out of the text. `mend` sees each document first."""
    texts: list[str] = []
    objects: list[Json] = []
    hook_objects: list[Json] = []
    for text, document in _documents(manifest):
        mended, source = mend(document), "".join(re.findall(r"^# Source: .*\n", text, re.MULTILINE)[:1])
        if not _is_hook(document):
            stamped = added.apply(mended)
            texts.append(source + yamlio.dump(stamped))
            objects += _flatten(stamped)
            continue
        hook_objects.append(mended)
        if hooks:
            texts.append(text.removesuffix("\n") + "\n" if mended == document else source + yamlio.dump(mended))
    return Manifest("".join(f"---\n{text}" for text in texts), objects, hook_objects)


def objects_in(manifest: str) -> list[Json]:
    return [object for _, document in _documents(manifest) for object in _flatten(document)]


def joined(objects: Sequence[Json]) -> str:
    return "".join(f"---\n{yamlio.dump(object)}" for object in objects)


def checksum(objects: Sequence[Json]) -> str:
    """Of the content alone, so that neither order, layout nor the version of Helm causes an upgrade."""
    return hashlib.md5(b"\n".join(sorted(map(jsonio.dumps, objects))), usedforsecurity=False).hexdigest()


def exposes(objects: Sequence[Json], namespace: str) -> bool:
    """A manifest that we did not stamp may hold the operator's namespace without the mark that keeps it."""
    return any(
        (object.get("kind"), object["metadata"].get("name")) == ("Namespace", namespace)
        and not KEEP.items() <= _annotations(object).items()
        for object in objects
    )


def merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch that sets all of `new`, and removes what only `old` has."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: merge_patch(old.get(key), value) for key, value in new.items()}


def _documents(manifest: str) -> Iterator[tuple[str, Json]]:
    for text in re.split(r"^---[ \t]*\r?(?:\n|\Z)", manifest, flags=re.MULTILINE):
        source = re.search(r"^# Source: (.*)", text, re.MULTILINE)
        name = f"rendered {source[1] if source else 'manifest'}"
        for document in yamlio.load_all(text, name, strict=False):
            yield text, document


def _flatten(document: Json) -> list[Json]:
    if _is_list(document):
        return [object for item in document["items"] for object in _flatten(item)]
    return [_without_filename(document)] if _is_object(document) else []


def _is_list(document: Json) -> bool:
    return (
        isinstance(document, dict)
        and str(document.get("kind")).endswith("List")
        and isinstance(document.get("items"), list)
    )


def _is_object(document: Json) -> bool:
    return isinstance(document, dict) and isinstance(document.get("metadata"), dict)


def _annotations(document: Json) -> dict[str, Json]:
    found = document["metadata"].get("annotations") if _is_object(document) else None
    return found if isinstance(found, dict) else {}


def _is_hook(document: Json) -> bool:
    return "helm.sh/hook" in _annotations(document)


def _without_filename(object: Json) -> Json:
    """Helm 4 marks each object for the way through a post-renderer, and drops empty annotations after it."""
    metadata = {key: value for key, value in object["metadata"].items() if key != "annotations"}
    kept = {key: value for key, value in _annotations(object).items() if key != _HELM_4_FILENAME}
    return object | {"metadata": metadata | ({"annotations": kept} if kept else {})}


def _with_entries(metadata: Json, field: str, entries: Mapping[str, str]) -> Json:
    own = metadata.get(field) or {}
    return metadata | {field: own | dict(entries)} if isinstance(own, dict) else metadata
