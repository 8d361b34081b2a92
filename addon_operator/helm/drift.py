"""Finds fields that the chart sets and the live object has otherwise. Defaults and others' additions are not drift."""

import base64
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from addon_operator.documents.jsonio import Json, same
from addon_operator.documents.paths import pointer, split_pointer

# What Kubernetes tells the items of a list apart by. The first that is unique in the chart's list is used.
_ITEM_KEYS = ("mountPath", "devicePath", "name", "containerPort", "port", "ip", "topologyKey", "type")
_Path = tuple[str, ...]


class Difference(NamedTuple):
    pointer: str  # in the live object
    operation: dict[str, Json]  # the JSON Patch operation that corrects it


def differences(wanted: Json, live: Json, ignored: Sequence[str]) -> list[Difference]:
    """The API server respells some values, such as `1000m` as `1`. Only a dry run of the patch can rule that out."""
    metadata = {key: wanted["metadata"].get(key) for key in ("labels", "annotations")}
    wanted = {key: value for key, value in wanted.items() if key not in ("apiVersion", "status")} | {
        "metadata": metadata
    }
    paths = [split_pointer(text) for text in ignored]
    if wanted.get("kind") == "Secret" and (texts := wanted.pop("stringData", None)):
        paths += [("data", *path[1:]) for path in paths if path[:1] == ("stringData",)]
        encoded = {key: base64.b64encode(str(text).encode()).decode() for key, text in texts.items()}
        wanted["data"] = (wanted.get("data") or {}) | encoded
    return list(_compare(wanted, live, (), (), paths))


def is_respelling(difference: Difference, live: Json, patched: Json) -> bool:
    """Whether the field is as before in `patched`, which is what the API server made of the correction."""
    try:
        for step in split_pointer(difference.pointer):
            live, patched = (at[int(step)] if isinstance(at, list) else at.get(step) for at in (live, patched))
    except (ValueError, IndexError, AttributeError):  # an item was appended, or a parent is missing
        return False
    return same(live, patched)


def _compare(wanted: Json, live: Json, written: _Path, at: _Path, ignored: list[_Path]) -> Iterator[Difference]:
    """`written` is the path in the chart's object, `at` in the live one. They differ after an item was inserted."""
    if live is None and at[-1:] != ("-",):  # a list's item comes back whole, as it may not be valid otherwise
        wanted = _without(wanted, written, ignored)
    if wanted is None or written in ignored:
        return
    if isinstance(wanted, dict) and isinstance(live, dict):
        for key, value in wanted.items():
            yield from _compare(value, live.get(key), (*written, key), (*at, key), ignored)
    elif isinstance(wanted, list) and isinstance(live, list) and (key := _item_key(wanted)):
        places = {str(item.get(key)): index for index, item in enumerate(live) if isinstance(item, dict)}
        for index, item in enumerate(wanted):
            place = places.get(str(item[key]))
            found, step = (None, "-") if place is None else (live[place], str(place))
            yield from _compare(item, found, (*written, str(index)), (*at, step), ignored)
    elif isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
        for index, pair in enumerate(zip(wanted, live, strict=True)):
            yield from _compare(*pair, (*written, str(index)), (*at, str(index)), ignored)
    elif not same(wanted, live) and not _is_unset(wanted, live):
        yield Difference(
            pointer(at), {"op": "add" if live is None else "replace", "path": pointer(at), "value": wanted}
        )


def _without(wanted: Json, written: _Path, ignored: list[_Path]) -> Json:
    """None if nothing is left."""
    if written in ignored:
        return None
    if not isinstance(wanted, dict) or not wanted:
        return wanted
    kept = {key: _without(value, (*written, key), ignored) for key, value in wanted.items()}
    return {key: value for key, value in kept.items() if value is not None} or None


def _is_unset(wanted: Json, live: Json) -> bool:
    """Empty text and empty lists are left for the server or a controller to fill in."""
    return wanted in ("", []) or (live is None and wanted == {})


def _item_key(items: list[Json]) -> str | None:
    if not items or not all(isinstance(item, dict) for item in items):
        return None
    unique = (key for key in _ITEM_KEYS if len({str(item[key]) for item in items if key in item}) == len(items))
    return next(unique, None)


def content(object: Json) -> Json:
    """An object without the bookkeeping that every write changes."""
    noise = ("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp")
    metadata = {key: value for key, value in object["metadata"].items() if key not in noise}
    return {key: value for key, value in object.items() if key != "status"} | {"metadata": metadata}
