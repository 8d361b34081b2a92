"""Rewrites a CRD's objects in another version, so that a stored version can be dropped. Each step is safe to repeat."""

import asyncio
from contextlib import suppress
from functools import partial

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api, ApiError, Query, Resource, retry_on_conflict
from addon_operator.kube.discovery import CRDS
from addon_operator.kube.mirror import Key, key_of
from addon_operator.release.crd_changes import (
    Migration,
    resource_of_crd,
    served_versions,
    storage_version,
    while_migrating,
)

STORAGE_SECONDS = 30
# Nothing tells when a cluster's other API servers have seen a change. Kubernetes gives them this long for a new CRD.
OTHER_SERVERS_SECONDS = 5.0

log = logs.logger("crds")


async def has_objects(api: Api, live: Json) -> bool:
    """True also if no version is served, as then nobody can tell."""
    if not (served := served_versions(live)):
        return True
    listing = await api.request("GET", resource_of_crd(live, served[0]).path(), params={"limit": "1"})
    return bool(listing["items"] or listing["metadata"].get("continue"))


async def migrate(api: Api, crd: Json, live: Json, migration: Migration) -> Json:
    """Returns the live CRD, to which the file `crd` can now be applied. With no way to that, it touches nothing."""
    name, between = live["metadata"]["name"], while_migrating(crd, live, migration)
    target = resource_of_crd(live, storage_version(between))
    if migration.common:
        await _keys(api, target)  # which needs every object to convert
    elif await has_objects(api, live):
        raise OperatorError(migration.refusal)
    log.info(f"CRD {name} drops {', '.join(migration.dropped)}, so its objects are rewritten in {target.api_version}")
    if storage_version(between) != storage_version(live):
        await _change_storage(api, live, between, target)
    await asyncio.sleep(OTHER_SERVERS_SECONDS)
    kept = {f"{target.group}/{version['name']}" for version in crd["spec"]["versions"]}
    for key in await _keys(api, target):
        try:
            await retry_on_conflict(partial(_rewrite, api, target, key, kept))
        except ApiError as error:
            if error.status != 404:
                where = "/".join(filter(None, key))
                raise OperatorError(f"object {where} cannot be rewritten in {target.api_version}: {error}") from None
    status = {"status": {"storedVersions": [storage_version(between)]}}
    return await api.patch(CRDS, None, name, status, subresource="status")


async def _rewrite(api: Api, target: Resource, key: Key, kept: set[str]) -> None:
    """The API server stores an object anew if its encoding has changed, even for a patch that changes nothing.

    A version that is gone must also leave `managedFields`, or every server-side apply of the object would fail.
    """
    metadata = (await api.request("GET", target.path(*key)))["metadata"]
    managers = [
        entry if entry.get("apiVersion") in kept else entry | {"apiVersion": target.api_version}
        for entry in metadata.get("managedFields", ())
    ]
    patch = {"resourceVersion": metadata["resourceVersion"], "managedFields": managers}
    await api.patch(target, *key, {"metadata": patch})


async def _change_storage(api: Api, live: Json, between: Json, target: Resource) -> None:
    """Returns when the API server goes by it. An object that was written before would be in the old version again."""
    before = await _storage_hash(api, resource_of_crd(live, served_versions(live)[0]))
    await api.replace(CRDS, between)
    for _ in range(STORAGE_SECONDS * 5):
        with suppress(ApiError):
            if not before or await _storage_hash(api, target) not in (before, None):
                return
        await asyncio.sleep(0.2)
    raise OperatorError(f"the API server does not store its objects in {target.api_version} yet")


async def _storage_hash(api: Api, resource: Resource) -> str | None:
    listing = await api.request("GET", f"/apis/{resource.api_version}")
    return next((r.get("storageVersionHash") for r in listing["resources"] if r["name"] == resource.plural), None)


async def _keys(api: Api, resource: Resource) -> list[Key]:
    return [key_of(object) async for objects, _ in api.pages(Query(resource)) for object in objects]
