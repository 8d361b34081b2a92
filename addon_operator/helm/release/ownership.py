"""Which release belongs to which module. Plain functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from addon_operator.helm.release.state import Release
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.modules.catalog import Module
from addon_operator.modules.names import values_key
from addon_operator.values.keys import GLOBAL
from addon_operator.values.sections import Section


class Assignment(NamedTuple):
    key: ReleaseKey  # where the module's release belongs
    wanted: ReleaseKey  # where module.yaml puts it
    former: tuple[ReleaseKey, ...]  # those that it has elsewhere


def assign(modules: Sequence[Module], ours: Mapping[ReleaseKey, Release], namespace: str) -> dict[str, Assignment]:
    """By module. `namespace` is the operator's."""
    names = {module.name for module in modules if not module.gone}
    elsewhere: dict[str, list[ReleaseKey]] = {}
    for key in sorted(ours):
        elsewhere.setdefault(key.name, []).append(key)
    assigned: dict[str, Assignment] = {}
    taken: set[ReleaseKey] = set()
    for module in sorted(modules, key=lambda module: module.gone):
        key = wanted = ReleaseKey(module.definition.namespace or namespace, module.name)
        # The Go operator ignores module.yaml, so what that says must not move a release that the Go operator made.
        for name in (*({module.folder_name} - names), module.name):
            if (release := ours.get(ReleaseKey(namespace, name))) and release.from_go:
                key = release.key
        if module.gone and key in taken:  # the release has stayed with the renamed module, and must not be purged
            key = wanted = ReleaseKey(namespace, f"{module.name}.gone")
        taken.add(key)
        former = tuple(other for other in elsewhere.get(module.name, ()) if other not in taken)
        assigned[module.name] = Assignment(key, wanted, former)
    return assigned


def gone_modules(
    modules: Sequence[Module], ours: Mapping[ReleaseKey, Release], started: Mapping[str, str], namespace: str
) -> list[Module]:
    """Stand-ins for those that have left a release, or have `started` under a values key, and are not in `modules`.

    They come last in the order, so they are the first to be removed.
    """
    taken = {assignment.key for assignment in assign(modules, ours, namespace).values()}
    names = ({key.name for key in ours.keys() - taken} | started.keys()) - {
        GLOBAL,
        *(module.name for module in modules),
    }
    in_use, last = {module.key for module in modules}, max((module.order for module in modules), default=0)
    gone = []
    for order, name in enumerate(sorted(names), last + 1):
        key = started.get(name) or values_key(name)
        key = f"{name}/" if key in in_use else key  # then the flag of that key speaks of another module
        gone.append(Module(name, key, order, Path(), name, section=Section(key), gone=True))
    return gone
