"""Turns a dict that was edited in place into a JSON Patch."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def pointer(*keys: str) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def dumps(value: object) -> str:
    """Compact and in ASCII. NaN and infinities are refused."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def as_json(value: object) -> Any:
    """A copy as its reader will see it: tuples are lists, and keys are strings."""
    return json.loads(dumps(value))


def changes(before: dict[str, Any], after: dict[str, Any], path: str = "") -> list[dict[str, Any]]:
    """The operations that make `after` of `before`, both plain JSON.

    Maps are patched key by key, so that untouched keys keep following their source. A list is set whole.
    """
    operations: list[dict[str, Any]] = [
        {"op": "remove", "path": path + pointer(key)} for key in before if key not in after
    ]
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            operations += changes(before[key], value, path + pointer(key))
        elif key not in before or not _same(before[key], value):
            operations.append({"op": "add", "path": path + pointer(key), "value": value})
    return operations


def _same(left: Any, right: Any) -> bool:
    """Like `==`, except that 1 is not True."""
    if left != right:
        return False
    if isinstance(left, dict):
        return all(_same(value, right[key]) for key, value in left.items())
    if isinstance(left, list):
        return all(map(_same, left, right))
    return isinstance(left, bool) == isinstance(right, bool)
