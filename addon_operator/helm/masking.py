"""Hides secrets in objects that are shown: every value of a Secret, and known secrets in any kind."""

from addon_operator.documents.jsonio import Json
from addon_operator.helm.render.manifests import annotations_of
from addon_operator.values.masking import MASK, Masker

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def masked(object: Json, masker: Masker, before: Json = None) -> Json:
    """A Secret's keys stay. Those whose value is unlike that in `before` say so."""
    if (object.get("apiVersion"), object.get("kind")) != ("v1", "Secret"):
        return masker.json(object)
    shown = dict(object)
    for part in ("data", "stringData"):
        if isinstance(values := object.get(part), dict):
            old = (before or {}).get(part)
            old = old if isinstance(old, dict) else {}
            shown[part] = {
                key: MASK if old.get(key, value) == value else f"{MASK} (changed)" for key, value in values.items()
            }
        elif values is not None:
            shown[part] = MASK
    if _LAST_APPLIED in annotations_of(object):
        shown["metadata"] = object["metadata"] | {"annotations": annotations_of(object) | {_LAST_APPLIED: MASK}}
    return masker.json(shown)
