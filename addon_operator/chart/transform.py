"""The one way from Helm's output to the objects of a release, for renders and upgrades alike.

Its steps, in order: Helm 4's newline repair, an edit of each object, and the operator's labels. Running it on its own
output changes nothing. That is not true of `release.patches`, so those are applied once, before it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from addon_operator.chart.helm4_newlines import mender
from addon_operator.chart.manifests import (
    KEEP,
    Manifest,
    documents,
    flatten,
    is_hook,
    is_list,
    is_object,
    source_comment,
)
from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json

Edit = Callable[[Json], Json]


def unchanged(object: Json) -> Json:
    return object


@dataclass(frozen=True)
class Transform:
    labels: Mapping[str, str]
    own_namespace: str

    @property
    def fingerprint(self) -> Json:
        """Its part in the digest of a release's inputs."""
        return dict(self.labels)

    def apply(
        self, text: str, *, model: Manifest | None = None, edit: Edit = unchanged, hooks: bool = True
    ) -> Manifest:
        """Helm's hooks get only the repair, which goes by `model`. Without `hooks` they are left out of the text."""
        mend = mender(model) if model else unchanged
        texts: list[str] = []
        objects: list[Json] = []
        hook_objects: list[Json] = []
        for written, document in documents(text):
            mended, source = mend(document), source_comment(written)
            if not is_hook(document):
                finished = self._finish(mended, edit)
                texts.append(source + yamlio.dump(finished))
                objects += flatten(finished)
                continue
            hook_objects += flatten(mended)
            if hooks:
                texts.append(written.removesuffix("\n") + "\n" if mended == document else source + yamlio.dump(mended))
        return Manifest("".join(f"---\n{text}" for text in texts), objects, hook_objects)

    def _finish(self, object: Json, edit: Edit) -> Json:
        if is_list(object):
            return object | {"items": [self._finish(item, edit) for item in object["items"]]}
        if not is_object(object):
            return object  # Helm says what is wrong with it
        object = edit(object)
        metadata = _with_entries(object["metadata"], "labels", self.labels)
        if (object.get("kind"), metadata.get("name")) == ("Namespace", self.own_namespace):
            metadata = _with_entries(metadata, "annotations", KEEP)  # against plain helm, too
        return object | {"metadata": metadata}


def _with_entries(metadata: Json, field: str, entries: Mapping[str, str]) -> Json:
    own = metadata.get(field) or {}
    return metadata | {field: own | dict(entries)} if isinstance(own, dict) else metadata
