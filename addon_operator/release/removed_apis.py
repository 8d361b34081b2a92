"""Frees a release that holds a kind which is no longer served. Helm would neither upgrade nor uninstall it."""

from addon_operator import logs
from addon_operator.chart.inputs import ReleaseKey
from addon_operator.chart.manifests import Ref
from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import Api
from addon_operator.kube.discovery import Served
from addon_operator.release.live import is_removed

log = logs.logger("helm")


async def moved(api: Api, release: ReleaseKey, objects: list[Json]) -> list[Json]:
    """For the release's record: each object in a version of its API that is served, or else left out."""
    served = await api.discovery.refresh()
    kinds = [(str(object.get("apiVersion")), str(object.get("kind"))) for object in objects]
    moves = {kind: _successor(served, *kind) for kind in dict.fromkeys(kinds) if await _is_gone(api, served, *kind)}
    for (version, kind), successor in moves.items():
        outcome = f"goes by {successor}" if successor else "forgets its objects of that kind"
        log.warn(f"The cluster no longer serves {kind} in {version}, so release {release} {outcome}")
    return [
        object | {"apiVersion": version}
        for object, kind in zip(objects, kinds, strict=True)
        if (version := moves.get(kind, kind[0]))
    ]


async def _is_gone(api: Api, served: Served, version: str, kind: str) -> bool:
    return not served.find(kind, version) and await is_removed(api, Ref(version, kind, "", ""))


def _successor(served: Served, version: str, kind: str) -> str:
    group = version.rpartition("/")[0]
    return next((r.api_version for r in served.resources if (r.group, r.kind) == (group, kind)), "")
