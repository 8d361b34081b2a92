"""Compares manifests while leaving aside what a chart makes up anew in each render, such as a password.

Whatever differs between two renders of the same inputs counts as random.
"""

from collections import Counter
from collections.abc import Sequence

from addon_operator.chart.manifests import Ref, hook_events, ref_of
from addon_operator.documents.jsonio import Json, same


def differing(rendered: Sequence[Json], again: Sequence[Json], other: Sequence[Json], namespace: str) -> list[Ref]:
    """The objects in which `other` is unlike a render. `again` is a second render; the first compares exactly."""
    first, second, theirs = (_by_identity(objects, namespace) for objects in (rendered, again, other))
    steady = first.keys() & second.keys()
    found = [first[key] for key in steady if key not in theirs or not _alike(first[key], second[key], theirs[key])]
    # An object with a random name stands for any one of its kind.
    spare = Counter(key[:2] for key in first.keys() - steady)
    for key in sorted(theirs.keys() - steady):
        spare[key[:2]] -= 1
        found += [theirs[key]] if spare[key[:2]] < 0 else []
    found += [first[key] for key in first.keys() - steady if spare[key[:2]] > 0]
    return sorted({ref_of(object, namespace) for object in found})


def _by_identity(objects: Sequence[Json], namespace: str) -> dict[tuple[str, ...], Json]:
    """Hooks for different events may share a name."""
    return {(*ref_of(object, namespace).identity, *sorted(hook_events(object))): object for object in objects}


def _alike(first: Json, second: Json, other: Json) -> bool:
    if same(first, second):
        return same(first, other)
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        has_the_keys = isinstance(other, dict) and other.keys() == first.keys()
        return has_the_keys and all(_alike(first[key], second[key], other[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return isinstance(other, list) and len(other) == len(first) and all(map(_alike, first, second, other))
    return True
