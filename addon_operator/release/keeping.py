"""Carries out what the gate has decided: marks the objects that stay, takes them back, and deletes the others."""

import asyncio
from collections.abc import Sequence

from addon_operator import logs
from addon_operator.chart.manifests import KEEP, Ref, annotations_of, labels_of, ref_of
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api, retry_on_conflict
from addon_operator.kube.transport import delays
from addon_operator.release.change import Action, ObjectChange
from addon_operator.release.facts import (
    ADDED_KEEP,
    KEPT_FROM,
    STATEFUL_SET,
    Dependent,
    claim_prefixes,
    deletes_its_claims,
    release_named_by,
)
from addon_operator.release.live import find_resource, for_each, get_live, patch_metadata
from addon_operator.release.owner_chains import uid_of
from addon_operator.release.records import OWNER_CONFIG_MAP, OWNER_NAMESPACE

_KEPT_LABELS = (KEPT_FROM, OWNER_NAMESPACE, OWNER_CONFIG_MAP)
_OBSERVED_WITHIN_SECONDS = 60
_FIRST_OBSERVED_WITHIN_SECONDS = 10

log = logs.logger("helm")


async def mark_orphans(api: Api, orphans: Sequence[ObjectChange], module: str, owner: tuple[str, str]) -> None:
    """Labels objects as kept from this module, by this operator."""
    labels = dict(zip(_KEPT_LABELS, (module, *owner), strict=True))

    async def mark(kept: ObjectChange) -> None:
        await patch_metadata(api, kept.ref, {"labels": labels})
        # Another module may have adopted it since the gate looked, and found no label to take off.
        if release_named_by(await get_live(api, kept.ref)) != release_named_by(kept.facts.live):
            await patch_metadata(api, kept.ref, {"labels": dict.fromkeys(labels)})

    await for_each(orphans, mark)


async def cut_loose(api: Api, going: Sequence[ObjectChange], *, delete_data: bool) -> bool:
    """Takes the owner references off the data of these objects. Returns whether it changed anything."""
    owned = [one for doomed in going for one in doomed.owned_data]
    owning = [one.link_owner for one in owned if uid_of(one.link_owner) in _owners_of(one.link.live)]
    # One may make a claim at any moment, so a StatefulSet that has none yet counts too.
    deleting = [] if delete_data else [doomed.facts.live for doomed in going if deletes_its_claims(doomed.facts.live)]
    stateful_sets = {uid_of(live): live for live in (*owning, *deleting) if claim_prefixes(live)}
    await for_each(stateful_sets.values(), lambda live: _retain_claims(api, live))
    cut = await for_each(owned, lambda one: retry_on_conflict(lambda: _cut(api, one)))
    return bool(stateful_sets) or any(cut)


def _owners_of(live: Json) -> set[str]:
    return {reference["uid"] for reference in live["metadata"].get("ownerReferences") or ()}


async def _retain_claims(api: Api, stateful_set: Json) -> None:
    """Sets `whenDeleted: Retain`, and waits for the controller, which until then would put its reference back."""
    ref, loop = ref_of(stateful_set, ""), asyncio.get_running_loop()
    resource = await api.resource(ref.kind, ref.api_version)
    patch = {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}}}
    live, began = await api.patch(resource, ref.namespace, ref.name, patch), loop.time()
    while live and (observed := live.get("status", {}).get("observedGeneration", 0)) < live["metadata"]["generation"]:
        if not observed and loop.time() > began + _FIRST_OBSERVED_WITHIN_SECONDS:
            return  # no controller has ever seen it
        if loop.time() > began + _OBSERVED_WITHIN_SECONDS:
            raise OperatorError(f"{ref.title} is not deleted yet, as its controller has not let go of its claims")
        await asyncio.sleep(0.1)
        live = await api.get(resource, ref.namespace, ref.name)


async def _cut(api: Api, owned: Dependent) -> bool:
    live = await get_live(api, owned.link.ref)
    references = live["metadata"].get("ownerReferences", []) if live else []
    others = [reference for reference in references if reference["uid"] != uid_of(owned.link_owner)]
    if others == references:
        return False
    log.info(f"Cutting {owned.link.ref.title} loose from its owner, the {ref_of(owned.link_owner, '').title}")
    metadata = {"ownerReferences": others or None, "resourceVersion": live["metadata"]["resourceVersion"]}
    await patch_metadata(api, owned.link.ref, metadata)
    return True


async def unmark(api: Api, ref: Ref, live: Json, wanted: Json = None) -> None:
    """Takes off what we have put on a kept object. `wanted` is from a manifest, and may say `keep` itself."""
    metadata: dict[str, Json] = {}
    if KEPT_FROM in labels_of(live):
        metadata["labels"] = dict.fromkeys(_KEPT_LABELS)
    if ADDED_KEEP in annotations_of(live):
        metadata["annotations"] = dict.fromkeys([ADDED_KEEP, *(KEEP.keys() - annotations_of(wanted).keys())])
    if metadata:
        await patch_metadata(api, ref, metadata)


async def delete(api: Api, doomed: ObjectChange) -> None:
    """Deletes the very object that the gate has seen, and no later one of its name."""
    ref = doomed.ref
    keeps_pods = doomed.action is Action.REPLACE and doomed.facts.kind == STATEFUL_SET
    if resource := await find_resource(api, ref):
        log.info(f"Deleting {ref.title}, as {doomed.reason}")
        propagation = "Orphan" if keeps_pods else "Background"
        await api.delete(resource, ref.namespace, ref.name, propagation, {"uid": uid_of(doomed.facts.live)})


async def until_gone(api: Api, deleted: ObjectChange, seconds: float) -> None:
    deadline, pauses = asyncio.get_running_loop().time() + seconds, delays(0.05, 1)
    while (live := await get_live(api, deleted.ref)) and uid_of(live) == uid_of(deleted.facts.live):
        if asyncio.get_running_loop().time() > deadline:
            raise OperatorError(f"{deleted.ref.title} was deleted, but is still terminating after {seconds:g}s")
        await asyncio.sleep(next(pauses))
