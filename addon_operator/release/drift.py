"""Finds and corrects fields that the chart sets and the live object has otherwise. Others' additions are not drift."""

import base64
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from addon_operator.documents.jsonio import Json, same
from addon_operator.documents.paths import ABSENT, pointer, split_pointer
from addon_operator.kube.api import JSON_PATCH, Api, ApiError, Resource

# What Kubernetes tells the items of a list apart by. The first that is unique in the chart's list is used.
_ITEM_KEYS = ("mountPath", "devicePath", "name", "containerPort", "port", "ip", "topologyKey", "type")
_SECOND_KEYS = {
    "containerPort": ("protocol", "TCP"),
    "port": ("protocol", "TCP"),
    "topologyKey": ("whenUnsatisfiable", ""),
}
_Path = tuple[str, ...]


class Difference(NamedTuple):
    pointer: str  # in the live object
    operation: dict[str, Json]  # the JSON Patch operation that corrects it
    parent: dict[str, Json] | None = None  # one that replaces the map around it, where that is safe


class Correction(NamedTuple):
    differences: list[Difference]  # without those that the API server would only respell
    patch: list[Json]
    replaces_parents: bool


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


async def correction(api: Api, resource: Resource, live: Json, found: Sequence[Difference]) -> Correction:
    """Tries the patch in a dry run. Raises ApiError if the server would not take it."""
    patch, replaces_parents = [difference.operation for difference in found], False
    try:
        patched = await _patch(api, resource, live, patch, dryRun="All")
    except ApiError as error:
        if error.status != 422 or not any(difference.parent for difference in found):
            raise
        # Someone has set a field that rules out the chart's, such as a `value` in place of its `valueFrom`.
        patch += [difference.parent for difference in found if difference.parent]
        patched, replaces_parents = await _patch(api, resource, live, patch, dryRun="All"), True
    if same(content(patched), content(live)):
        return Correction([], [], False)
    real = [difference for difference in found if not _is_respelling(difference, live, patched)]
    return Correction(real or list(found), patch, replaces_parents)


async def correct(api: Api, resource: Resource, live: Json, correction: Correction) -> None:
    await _patch(api, resource, live, correction.patch)


async def _patch(api: Api, resource: Resource, live: Json, patch: list[Json], **params: str) -> Json:
    metadata = live["metadata"]
    unless_changed = {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]}
    namespace, name = metadata.get("namespace"), metadata["name"]
    return await api.patch(
        resource, namespace, name, [unless_changed, *patch], JSON_PATCH, None, fieldManager="helm", **params
    )


def value_at(object: Json, wanted: Json, path: Sequence[str]) -> Json:
    """What another form of an object has at a path of the chart's, or ABSENT. Its lists may have other items."""
    for step in path:
        if isinstance(wanted, dict) and isinstance(object, dict) and step in wanted and step in object:
            wanted, object = wanted[step], object[step]
        elif isinstance(wanted, list) and isinstance(object, list) and step.isdecimal() and int(step) < len(wanted):
            places = _places(wanted, object) or [*range(len(object)), *[None] * len(wanted)]
            if (place := places[int(step)]) is None:
                return ABSENT
            wanted, object = wanted[int(step)], object[place]
        else:
            return ABSENT
    return object


def _is_respelling(difference: Difference, live: Json, patched: Json) -> bool:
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
            for found in _compare(value, live.get(key), (*written, key), (*at, key), ignored):
                is_direct = found.pointer == pointer((*at, key)) and len(at) > 1 and "metadata" not in at
                if is_direct and not any(path[: len(written)] == written for path in ignored):
                    found = found._replace(parent={"op": "replace", "path": pointer(at), "value": wanted})
                yield found
    elif isinstance(wanted, list) and isinstance(live, list) and (places := _places(wanted, live)):
        for index, (item, place) in enumerate(zip(wanted, places, strict=True)):
            there, step = (None, "-") if place is None else (live[place], str(place))
            yield from _compare(item, there, (*written, str(index)), (*at, step), ignored)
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


def _places(wanted: list[Json], live: list[Json]) -> list[int | None]:
    """Where each wanted item is in the live list. Empty if no key tells the items apart."""
    if not all(isinstance(item, dict) for item in wanted):
        return []
    for key in _ITEM_KEYS:
        if len({_item_name(item, key) for item in wanted if key in item}) == len(wanted):
            places = {_item_name(item, key): index for index, item in enumerate(live) if isinstance(item, dict)}
            return [places.get(_item_name(item, key)) for item in wanted]
    return []


def _item_name(item: Json, key: str) -> tuple[str, str]:
    second, default = _SECOND_KEYS.get(key, ("", ""))
    return str(item.get(key)), str(item.get(second) or default)


def content(object: Json) -> Json:
    """An object without the bookkeeping that every write changes."""
    noise = ("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp")
    metadata = {key: value for key, value in object["metadata"].items() if key not in noise}
    return {key: value for key, value in object.items() if key != "status"} | {"metadata": metadata}
