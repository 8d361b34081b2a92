"""Carries out what the gate has decided: marks the objects that stay, takes them back, and deletes the others."""

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.helm.release.change import Action, Change, ObjectChange
from addon_operator.helm.release.facts import ADDED_KEEP, KEPT_FROM, release_named_by
from addon_operator.helm.release.live import find_resource, get_live, patch_metadata
from addon_operator.helm.release.progress import Progress
from addon_operator.helm.release.records import OWNER_CONFIG_MAP, OWNER_NAMESPACE
from addon_operator.helm.render.manifests import KEEP, Ref, annotations_of, labels_of
from addon_operator.kube.api import Api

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
