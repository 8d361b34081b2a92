"""Makes the field manager `helm` own all that a release has set, as an apply removes only what it owns. Pure."""

from collections.abc import Sequence

from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.documents.merge import merge
from addon_operator.documents.paths import ABSENT

MANAGER = "helm"
_CLIENT_SIDE = (MANAGER, "helm-controller")


def handed_over(live: Json, earlier: Sequence[Json], wanted: Json) -> list[Json] | None:
    """The `managedFields` that the live object needs before `wanted` is applied, or None if it has them.

    All that Helm has written client-side becomes ours. So do others' fields that `earlier` set and `wanted` drops.
    """
    entries = live["metadata"].get("managedFields") or []
    ours: Json = {}
    others, is_needed = [], False
    for entry in entries:
        fields = entry.get("fieldsV1") or {}
        if entry.get("subresource"):
            others.append(entry)
        elif entry["manager"] == MANAGER or (entry["manager"] in _CLIENT_SIDE and entry["operation"] == "Update"):
            ours = merge(ours, fields)
            is_needed |= entry["operation"] == "Update"
        else:
            dropped, rest = _split(fields, earlier, wanted)
            ours = merge(ours, dropped)
            others += [entry | {"fieldsV1": rest}] if rest else []
            is_needed |= bool(dropped)
    if "f:stringData" in ours:  # plain Helm 4 has applied it, and nobody owns the keys that it became
        ours = {key: below for key, below in ours.items() if key != "f:stringData"} | merge(
            {"f:data": ours.get("f:data", {})}, {"f:data": ours["f:stringData"]}
        )
    elif not is_needed:
        return None
    entry = {"manager": MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1"}
    return [entry | {"fieldsV1": ours}, *others]


def empties_a_map(live: Json, earlier: Sequence[Json], wanted: Json) -> bool:
    """Whether an apply would take our last fields from a map that is to stay as `{}`. It would leave null there."""

    def empties(fields: Json, value: Json) -> bool:
        if value == {}:
            return bool(fields.keys() - {"."})
        return any(empties(below, _child(value, key)) for key, below in fields.items() if below)

    entries = handed_over(live, earlier, wanted) or live["metadata"].get("managedFields") or ()
    return any(empties(entry.get("fieldsV1") or {}, wanted) for entry in entries if entry["manager"] == MANAGER)


def _split(fields: Json, earlier: Sequence[Json], wanted: Json) -> tuple[Json, Json]:
    """Parts a manager's fields into those that only the earlier forms set, and the rest."""
    dropped, rest = {}, {}
    for key, below in fields.items():
        olds = [old for old in (_child(old, key) for old in earlier) if old is not ABSENT and old not in (None, "", [])]
        new = _child(wanted, key)
        if not olds:
            rest[key] = below
        elif new is ABSENT and (not below or key.startswith("k:")):
            dropped[key] = below
        else:
            dropped_below, rest_below = _split(below, olds, new)
            if dropped_below and new is ABSENT and rest_below.keys() <= {"."}:
                dropped[key] = below
                continue
            if dropped_below:
                dropped[key] = dropped_below
            if rest_below or not dropped_below:
                rest[key] = rest_below
    return dropped, rest


def _child(value: Json, key: str) -> Json:
    """What a key of `fieldsV1` names in a value: a field, an item by its keys, or an item by its value."""
    form, _, text = key.partition(":")
    if form == "f" and isinstance(value, dict):
        return value.get(text, ABSENT)
    if form == "k" and isinstance(value, list):
        keys = jsonio.loads(text).items()
        return next(
            (item for item in value if isinstance(item, dict) and keys <= ({"protocol": "TCP"} | item).items()), ABSENT
        )
    if form == "v" and isinstance(value, list) and jsonio.loads(text) in value:
        return jsonio.loads(text)
    return ABSENT
