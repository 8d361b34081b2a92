"""Carries out what the gate has decided: marks the objects that stay, takes them back, and deletes the others."""

import asyncio

from addon_operator import logs
from addon_operator.chart.manifests import KEEP, Ref, annotations_of, labels_of, ref_of
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api, retry_on_conflict
from addon_operator.release.change import Action, Change, ObjectChange
from addon_operator.release.facts import ADDED_KEEP, KEPT_FROM, Dependent, deletes_its_claims, release_named_by
from addon_operator.release.live import find_resource, for_each, get_live, patch_metadata
from addon_operator.release.owner_chains import uid_of
from addon_operator.release.progress import Progress
from addon_operator.release.records import OWNER_CONFIG_MAP, OWNER_NAMESPACE

_OBSERVED_WITHIN_SECONDS = 60
_FIRST_OBSERVED_WITHIN_SECONDS = 10

log = logs.logger("helm")


async def mark_orphans(api: Api, change: Change, labels: dict[str, str], progress: Progress) -> None:
    """Before their release lets go of them, so that no kill leaves an object that nothing tracks."""
    orphans = [kept for kept in change.of(Action.KEEP) if kept.is_orphan]
    if orphans:
        await progress.keeping(orphans)
    for kept in orphans:
        await patch_metadata(api, kept.ref, {"labels": labels})
        # Another module may have adopted it since the gate looked, and found no label to take off.
        if release_named_by(await get_live(api, kept.ref)) != release_named_by(kept.facts.live):
            await patch_metadata(api, kept.ref, {"labels": dict.fromkeys(labels)})


async def cut_loose(api: Api, change: Change, *, delete_data: bool) -> bool:
    """Takes the owner references off the data of the objects that are to go. Returns whether it changed anything."""
    going = change.of(Action.DELETE, Action.REPLACE)
    owned = [one for doomed in going for one in doomed.owned_data]
    # A StatefulSet may make a claim at any moment, so one that has none yet counts too.
    owners = [*(one.link_owner for one in owned), *(() if delete_data else (doomed.facts.live for doomed in going))]
    stateful_sets = {uid_of(live): live for live in owners if deletes_its_claims(live)}
    await for_each(stateful_sets.values(), lambda live: _retain_claims(api, live))
    cut = await for_each(owned, lambda one: retry_on_conflict(lambda: _cut(api, one)))
    return bool(stateful_sets) or any(cut)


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


def orphan_labels(module: str, owner: tuple[str, str]) -> dict[str, str]:
    return {KEPT_FROM: module, OWNER_NAMESPACE: owner[0], OWNER_CONFIG_MAP: owner[1]}


def is_marked(live: Json) -> bool:
    return KEPT_FROM in labels_of(live) or ADDED_KEEP in annotations_of(live)


async def unmark(api: Api, ref: Ref, live: Json, wanted: Json = None) -> None:
    """Takes off what we have put on a kept object. `wanted` is from a manifest, and may say `keep` itself.

    Only shields.py may call this.
    """
    metadata: dict[str, Json] = {}
    if KEPT_FROM in labels_of(live):
        metadata["labels"] = dict.fromkeys(orphan_labels("", ("", "")))
    if ADDED_KEEP in annotations_of(live):
        metadata["annotations"] = dict.fromkeys([ADDED_KEEP, *(KEEP.keys() - annotations_of(wanted).keys())])
    if metadata:
        await patch_metadata(api, ref, metadata)


async def delete(api: Api, doomed: ObjectChange, propagation: str = "Background") -> None:
    """The very object that the gate has seen, and no later one of its name."""
    ref, uid = doomed.ref, doomed.facts.live["metadata"]["uid"]
    if resource := await find_resource(api, ref):
        log.info(f"Deleting {ref.title}, as {doomed.reason}")
        await api.delete(resource, ref.namespace, ref.name, propagation, {"uid": uid})
