"""Spreads the outcome of a config patch over the ConfigMap, the ModuleConfig and the Secret.

A hook sees the three merged. Each change goes to the source where it takes effect, so that merging them again gives
exactly what the hook asked for.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

from addon_operator.documents.jsonio import Json, same
from addon_operator.documents.merge import merge
from addon_operator.documents.paths import ABSENT, Steps, find, with_value
from addon_operator.values.patches import Touch
from addon_operator.values.schema.schemas import Schemas
from addon_operator.values.sections import SECRET


def distribute(
    layers: Mapping[str, dict[str, Json]], patched: dict[str, Json], touched: Sequence[Touch], schemas: Schemas
) -> dict[str, dict[str, Json]]:
    """`layers` holds every source's section, lowest first. The result does too, and merges to `patched`."""
    writer = _Writer(dict(layers), schemas)
    # A secret that is moved or copied must not land in the ConfigMap.
    secret_paths: list[Steps] = []
    before = reduce(merge, layers.values())
    for path, origin in touched:
        if origin is not None and (
            find(layers[SECRET], origin) is not ABSENT
            or schemas.sensitive_values(find(before, origin), origin)
            or any(_overlap(origin, secret) for secret in secret_paths)
        ):
            secret_paths.append(path)
    paths = {touch.path for touch in touched}
    for path in sorted(paths):
        if not any(path[:depth] in paths for depth in range(len(path))):
            writer.put(path, find(patched, path), writer.lowest_visible(path), secret_paths)
    return writer.layers


class _Writer:
    def __init__(self, layers: dict[str, dict[str, Json]], schemas: Schemas) -> None:
        self.layers, self.schemas = layers, schemas

    def put(self, path: Steps, value: Json, target: str, secret_paths: list[Steps]) -> None:
        """Make the merged value at `path` equal `value`. If no source holds the path, `target` gets it."""
        holders = [source for source, content in self.layers.items() if find(content, path) is not ABSENT]
        if value is ABSENT:
            # From every source, or the next one's value would show through.
            for source in holders:
                self._set(source, path, ABSENT)
            return
        present = self._merged(path)
        if same(present, value):
            return
        target = holders[-1] if holders and present is not ABSENT and path else target
        if isinstance(value, dict):
            if not isinstance(present, dict) and (present is not ABSENT or not value):
                self._set(target, path, {})
            visible = self._merged(path)
            for key in sorted(value.keys() | (visible.keys() if isinstance(visible, dict) else set())):
                below = (*path, key)
                lowest = max(target, self.lowest_visible(below), key=list(self.layers).index)
                self.put(below, value.get(key, ABSENT), lowest, secret_paths)
        else:
            is_secret = self.schemas.sensitive_values(value, path) or any(_overlap(path, p) for p in secret_paths)
            self._set(SECRET if is_secret else target, path, value)

    def lowest_visible(self, path: Steps) -> str:
        """The ConfigMap, unless a source has something other than a map above `path`, which hides all below it."""
        sources = list(self.layers)
        lowest = 0
        for index, content in enumerate(self.layers.values()):
            above = (find(content, path[:depth]) for depth in range(len(path)))
            if any(value is not ABSENT and not isinstance(value, dict) for value in above):
                lowest = min(index + 1, len(sources) - 1)
        return sources[lowest]

    def _merged(self, path: Steps) -> Json:
        sources = list(self.layers)
        visible = (find(self.layers[source], path) for source in sources[sources.index(self.lowest_visible(path)) :])
        return reduce(merge, (value for value in visible if value is not ABSENT), ABSENT)

    def _set(self, source: str, path: Steps, value: Json) -> None:
        self.layers[source] = with_value(self.layers[source], path, value)


def _overlap(a: Steps, b: Steps) -> bool:
    return a[: len(b)] == b[: len(a)]
