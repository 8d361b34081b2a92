"""Finds which of a release's values reach a Secret, so that they stay out of the repository.

A chart may encode or hash a value on the way. So values are changed and the chart is rendered again, for ever smaller
groups of them, until it is clear which ones change a Secret.
"""

from collections.abc import Awaitable, Callable, Sequence

from addon_operator.authoring.importing.credentials import SHORTEST_PART, Credentials, as_a_whole, contents_of_secrets
from addon_operator.chart.helm import HelmFailed
from addon_operator.chart.manifests import Manifest
from addon_operator.documents.jsonio import Json
from addon_operator.documents.merge import merge
from addon_operator.documents.paths import ABSENT, Steps, find, leaves, with_value
from addon_operator.values.masking import SHORTEST_SECRET
from addon_operator.values.sections import texts_in

Render = Callable[[dict[str, Json]], Awaitable[Manifest]]

_MARK = "x7q4z"


async def secret_paths(
    values: dict[str, Json], credentials: Credentials, render: Render, *, calls_lookup: bool
) -> list[Steps]:
    """The given values that reach a Secret or have a credential. A list counts as one value, as in the layers."""
    held, candidates = credentials.held, {path: v for path, v in leaves(values) if any(texts_in(v))}
    # A salted hash differs in every render, so no comparison shows what went into it, and only its name tells.
    found = {path for path, v in candidates.items() if credentials.are_in(path, v) or _has_one_of(held, v)}
    if not held:
        return _outermost(found)
    first, second = [contents_of_secrets(await render(values)) for _ in range(2)]
    steady = first & second

    def is_part_of_one(path: Steps) -> bool:
        return any(
            len(text) >= SHORTEST_PART and text in whole for text in texts_in(candidates[path]) for whole in held
        )

    async def search(paths: Sequence[Steps]) -> None:
        changed = values
        for path in paths:
            changed = with_value(changed, path, _marked(find(values, path)))
        try:
            now = contents_of_secrets(await render(changed))
            if steady <= now and not any(_MARK in text for text in now):
                return
            is_sure = True
        except HelmFailed:  # the chart refuses the changed value
            is_sure = False
        if len(paths) > 1:
            await search(paths[: len(paths) // 2])
            await search(paths[len(paths) // 2 :])
        elif is_sure or is_part_of_one(paths[0]):
            found.add(paths[0])

    if rest := [path for path in candidates if path not in found]:
        await search(rest)
    # A chart that looks up its own Secret may prefer what it finds there to a changed value.
    return _outermost(found | {path for path in rest if calls_lookup and is_part_of_one(path)})


def with_secret_defaults(
    values: dict[str, Json], secrets: Sequence[Steps], defaults: dict[str, Json], credentials: Credentials
) -> tuple[dict[str, Json], list[Steps]]:
    """The given values and their `secrets`, with those of the chart's defaults added that are credentials in force."""
    merged, found = merge(defaults, values), set(secrets)
    for path, default in leaves(defaults):
        if find(values, path) is ABSENT and find(merged, path) == default and credentials.are_in(path, default):
            found.add(path)
    for path in (paths := _outermost(found)):
        values = with_value(values, path, find(merged, path))
    return values, paths


def _outermost(paths: set[Steps]) -> list[Steps]:
    whole = {*map(as_a_whole, paths)}
    return sorted(path for path in whole if not any(path[:length] in whole for length in range(len(path))))


def _has_one_of(held: set[str], value: Json) -> bool:
    return any(
        len(whole) >= SHORTEST_SECRET if whole == text else len(whole) >= SHORTEST_PART and whole in text
        for text in texts_in(value)
        for whole in held
    )


def _marked(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _marked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_marked, value)]
    if isinstance(value, str):
        text = value.rstrip("\n")
        return text + _MARK + value[len(text) :] if text else value
    return value if value is None or isinstance(value, bool) else value + 1
