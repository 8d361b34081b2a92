"""Gives texts back the newline that Helm 4 takes from them.

Before it calls a post-renderer, Helm 4 trims each document and parses it. A `|` block that ends a document loses its
last newline, and can no longer be told from a `|-` block. Only a render without a post-renderer shows which it was.
"""

from collections.abc import Callable

from addon_operator.chart.manifests import Manifest, ref_of
from addon_operator.documents.jsonio import Json


def as_helm_3(rendered: str) -> str:
    """Helm 4 leaves blank lines after a document, which would become part of a `|+` block that ends it."""
    return "\n---\n".join(document.rstrip() for document in rendered.split("\n---\n")) + "\n"


def mender(plain: Manifest) -> Callable[[Json], Json]:
    models = {ref_of(object, ""): object for object in (*plain.objects, *plain.hooks)}

    def mend(document: Json) -> Json:
        match document:
            case {"metadata": {"name": _}}:
                return _like(document, models.get(ref_of(document, "")))
            case {"items": list(items)}:
                return document | {"items": [mend(item) for item in items]}
        return document

    return mend


def _like(value: Json, model: Json) -> Json:
    """Only the ending is taken from the model, as a chart may render random text."""
    if isinstance(value, dict) and isinstance(model, dict):
        return {key: _like(item, model.get(key)) for key, item in value.items()}
    if isinstance(value, list) and isinstance(model, list) and len(value) == len(model):
        return [*map(_like, value, model)]
    if isinstance(value, str) and isinstance(model, str) and value != model:
        return value.rstrip("\n") + model[len(model.rstrip("\n")) :]
    return value
