"""Finds which of a release's values reach a Secret, so that they stay out of the repository.

A chart may encode or hash a value on the way. So values are changed and the chart is rendered again, for ever smaller
groups of them, until it is clear which ones change a Secret.
"""

import base64
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from addon_operator.documents.jsonio import Json
from addon_operator.documents.paths import Steps, find, leaves, with_value
from addon_operator.helm.masking import is_secret
from addon_operator.helm.program import HelmFailed
from addon_operator.helm.render.manifests import Manifest
from addon_operator.values.sections import texts_in

Render = Callable[[dict[str, Json]], Awaitable[Manifest]]

_MARK = "x7q4z"
_SHORTEST_EQUAL, _SHORTEST_PART = 4, 8  # shorter texts are found in a Secret by chance
# A salted hash differs in every render, so no comparison shows what went into it.
_NAMED_AS_SECRET = re.compile(
    r"(pass(wd|word|phrase)|token|(secret|api|private|access)[-_]?key|client[-_]?secret)$", re.I
)


async def secret_paths(
    values: dict[str, Json], recorded: Manifest, render: Render, *, calls_lookup: bool
) -> list[Steps]:
    """A list counts as one value, as it does in the layers."""
    held, candidates = contents_of_secrets(recorded), {path: v for path, v in leaves(values) if any(texts_in(v))}
    found = {path for path, value in candidates.items() if _is_plainly_secret(path, value, held)}
    if not held:
        return sorted(found)
    first, second = [contents_of_secrets(await render(values)) for _ in range(2)]
    steady = first & second

    def is_part_of_one(path: Steps) -> bool:
        return any(
            len(text) >= _SHORTEST_PART and text in whole for text in texts_in(candidates[path]) for whole in held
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
    return sorted(found | {path for path in rest if calls_lookup and is_part_of_one(path)})


def contents_of_secrets(manifest: Manifest) -> set[str]:
    texts = set()
    for secret in filter(is_secret, (*manifest.objects, *manifest.hooks)):
        texts |= {*texts_in(secret.get("stringData"))}
        for text in texts_in(secret.get("data")):
            with suppress(ValueError):  # a value that is given in base64 already is no longer that when it is changed
                texts.add(base64.b64decode(text).decode(errors="replace"))
            texts.add(text)
    return texts


def _is_plainly_secret(path: Steps, value: Json, held: set[str]) -> bool:
    if isinstance(value, str) and _NAMED_AS_SECRET.search(str(path[-1])):
        return True
    return any(
        len(whole) >= _SHORTEST_EQUAL if whole == text else len(whole) >= _SHORTEST_PART and whole in text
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
