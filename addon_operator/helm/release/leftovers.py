"""Clears away what a failed or interrupted revision applied. Helm compares with the last good one, and misses that."""

from collections.abc import Iterable, Sequence

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.helm.render.manifests import KEEP, Ref, merge_patch, ref_of
from addon_operator.kube.api import Api, ApiError, Resource, UnknownKind

# Deleting one of these deletes everything in it, which is never done on a guess.
_CONTAINERS = ("Namespace", "CustomResourceDefinition")

log = logs.logger("helm")


def _by_identity(objects: Iterable[Json], place: ReleaseKey) -> dict[tuple[str, ...], Json]:
    return {ref_of(object, place.namespace).identity: object for object in objects}


async def _live(api: Api, ref: Ref) -> tuple[Resource, Json] | None:
    try:
        resource = await api.resource(ref.kind, ref.api_version)
    except UnknownKind:
        return None
    live = await api.get(resource, ref.namespace, ref.name) if ref.name else None
    return (resource, live) if live else None


def _release_of(live: Json) -> ReleaseKey:
    annotations = live["metadata"].get("annotations", {})
    return ReleaseKey(*(annotations.get(f"meta.helm.sh/release-{part}", "") for part in ("namespace", "name")))


async def _owned(api: Api, ref: Ref, place: ReleaseKey) -> tuple[Resource, Json] | None:
    found = await _live(api, ref)
    return found if found and _release_of(found[1]) == place else None


async def adopted_by_others(api: Api, place: ReleaseKey, objects: Sequence[Json]) -> list[Json]:
    """An uninstall goes by its manifest, and would delete these from under the releases that have them now."""
    adopted = []
    for object in objects:
        found = await _live(api, ref_of(object, place.namespace))
        if found and _release_of(found[1]) not in (place, ReleaseKey("", "")):
            adopted.append(object)
    return adopted


async def delete_objects(api: Api, place: ReleaseKey, candidates: Sequence[Json], spared: Sequence[Json]) -> None:
    """Those that the release still owns, and that nobody asked to keep."""
    keep = _by_identity(spared, place)
    for identity, object in _by_identity(candidates, place).items():
        ref = ref_of(object, place.namespace)
        if identity in keep or ref.kind in _CONTAINERS or not (found := await _owned(api, ref, place)):
            continue
        resource, live = found
        if not KEEP.items() <= live["metadata"]["annotations"].items():
            log.info(f"Deleting {ref}, which only an unfinished revision had")
            await api.delete(resource, ref.namespace, ref.name, preconditions={"uid": live["metadata"]["uid"]})


async def revert_fields(
    api: Api, place: ReleaseKey, wrecked: Sequence[Json], whole: Sequence[Json], now: Sequence[Json]
) -> None:
    """Bring objects that an unfinished revision changed to what the release holds `now`."""
    before, after = _by_identity(whole, place), _by_identity(now, place)
    for object in wrecked:
        ref = ref_of(object, place.namespace)
        wanted = after.get(ref.identity)
        if wanted is None or object in (wanted, before.get(ref.identity)):
            continue
        ref = ref_of(wanted, place.namespace)
        patch = merge_patch(object, wanted)
        if patch["metadata"].get("annotations", {}) is None:  # Helm's own are there too
            patch["metadata"]["annotations"] = dict.fromkeys(object["metadata"]["annotations"])
        try:
            if found := await _owned(api, ref, place):
                await api.patch(found[0], ref.namespace, ref.name, patch, fieldManager="helm")
        except ApiError as error:
            log.warn(f"{ref} may keep fields of an unfinished revision", error=str(error))
