"""Compares what a chart renders with what its release has. Nothing here writes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from addon_operator.chart.inputs import Inputs
from addon_operator.chart.manifests import Manifest, Ref, checksum, labels_of, ref_of
from addon_operator.chart.random_text import differing
from addon_operator.chart.renderer import Renderer
from addon_operator.chart.transform import Edit
from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import Api
from addon_operator.kube.discovery import Served
from addon_operator.release.own_lookups import without_copied_fields
from addon_operator.release.records import DIGEST, HOOKS, MAINTENANCE, NAMED, RENDERED, Record

_FLUX_LABELS = ("helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace")


class Renders:
    """The renders of one set of inputs, each made when it is first needed."""

    def __init__(
        self,
        renderer: Renderer,
        inputs: Inputs,
        served: Served | None,
        timed: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.inputs, self.digest = inputs, inputs.digest(served)
        self._renderer, self._served, self._timed = renderer, served, timed
        self._made: list[Manifest] = []

    async def first(self) -> Manifest:
        return await self._render(0)

    async def second(self) -> Manifest:
        """It differs from the first in random text alone."""
        return await self._render(1)

    async def anew(self) -> Manifest:
        with self._timed():
            return await self._renderer.render(self.inputs, self._served)

    async def _render(self, index: int) -> Manifest:
        while len(self._made) <= index:
            self._made.append(await self.anew())
        return self._made[index]

    async def is_random(self) -> bool:
        return checksum(_all_of(await self.first())) != checksum(_all_of(await self.second()))

    async def unlike(self, other: Manifest) -> list[Ref]:
        """The objects and hooks in which another manifest differs, random text aside."""
        first, namespace = _all_of(await self.first()), self.inputs.release.namespace
        if not differing(first, first, _all_of(other), namespace):
            return []
        return differing(first, _all_of(await self.second()), _all_of(other), namespace)


def _all_of(manifest: Manifest) -> list[Json]:
    return [*manifest.objects, *manifest.lifecycle_hooks]


class Comparison(NamedTuple):
    differing: list[Ref]
    # The release's objects, if they differ from a render in random text alone. An upgrade leaves them as they are.
    lasting: Sequence[Json] = ()
    rendered: Manifest | None = None  # as it was compared


def with_lasting(inputs: Inputs, rendered: Manifest, lasting: Sequence[Json]) -> Manifest:
    """A render, with the objects of a comparison's `lasting` in place of its own."""
    if not lasting:
        return rendered
    return replace(inputs.transform.apply(rendered.text, edit=lasting_edit(inputs, lasting)), hooks=rendered.hooks)


def lasting_edit(inputs: Inputs, lasting: Sequence[Json]) -> Edit:
    namespace = inputs.release.namespace
    by_identity = {ref_of(object, namespace).identity: object for object in lasting}
    return lambda object: by_identity.get(ref_of(object, namespace).identity, object)


def is_as_noted(rendered: Manifest, latest: Record) -> bool:
    """Then the record need not be read."""
    return (rendered.checksum, checksum(rendered.lifecycle_hooks)) == (latest.note(RENDERED), latest.note(HOOKS))


async def compare(api: Api, renders: Renders, latest: Record, recorded: Manifest, *, foreign: bool) -> Comparison:
    inputs, namespace = renders.inputs, renders.inputs.release.namespace
    same_inputs = latest.note(DIGEST) == renders.digest
    # Then neither random text nor our labels count.
    is_unchanged = foreign or same_inputs or latest.note(NAMED) == inputs.named_digest

    async def own(manifest: Manifest) -> Manifest:
        if not (inputs.calls_lookup and is_unchanged) or manifest.checksum == latest.note(RENDERED):
            return manifest
        return await without_copied_fields(api, manifest, recorded.objects, namespace)

    rendered = await own(await renders.first())
    # The notes are of a render like ours. The record is of Helm's own, which knew the revision's number.
    same_objects = rendered.checksum in (latest.note(RENDERED), recorded.checksum)
    if noted := latest.note(HOOKS):
        same_hooks = noted == checksum(rendered.lifecycle_hooks)
    else:
        same_hooks = same_inputs or not latest.owner

    ours = {*inputs.transform.labels, MAINTENANCE, *_FLUX_LABELS} if is_unchanged else set()

    def compared(manifest: Manifest) -> list[Json]:
        objects = () if same_objects else [_without_labels(object, ours) for object in manifest.objects]
        return [*objects, *(() if same_hooks else manifest.lifecycle_hooks)]

    first, theirs = compared(rendered), compared(recorded)
    found = differing(first, first, theirs, namespace)
    if not found or not is_unchanged:
        return Comparison(found, rendered=rendered)
    if found := differing(first, compared(await own(await renders.second())), theirs, namespace):
        return Comparison(found)
    lasting = () if same_objects else [_without_labels(object, ours) for object in recorded.objects]
    return Comparison([], lasting, rendered)


async def settled(api: Api, renders: Renders, applied: Sequence[Json]) -> Manifest | None:
    """After helm has run: a new render, if it differs from what was applied only where that was random text.

    A password that the chart finds again by `lookup` is random no more, and neither is a checksum of it. Two later
    renders agree on that checksum, and so cannot show that the release's other one is as good.
    """
    first, namespace = await renders.first(), renders.inputs.release.namespace
    if not renders.inputs.calls_lookup or first.checksum == checksum(applied):
        return None
    now = await without_copied_fields(api, await renders.anew(), applied, namespace)
    return None if differing(applied, first.objects, now.objects, namespace) else now


def _without_labels(object: Json, keys: set[str]) -> Json:
    if not keys:
        return object
    labels = {key: value for key, value in labels_of(object).items() if key not in keys}
    return object | {"metadata": object["metadata"] | {"labels": labels}}
