"""A chart that looks up its own objects renders differently once they exist. That is no reason for an upgrade."""

from collections.abc import Sequence
from dataclasses import replace

from addon_operator.chart.manifests import Manifest, ref_of
from addon_operator.documents.jsonio import Json, same
from addon_operator.kube.api import Api
from addon_operator.release.live import for_each, get_live, located


async def without_copied_fields(api: Api, rendered: Manifest, recorded: Sequence[Json], namespace: str) -> Manifest:
    """Leaves out the fields that the record lacks and the live objects have already, such as a claim's `volumeName`."""
    served = await api.discovery.served()
    before = {ref_of(object, namespace): object for object in recorded}

    async def one(object: Json) -> Json:
        ref = ref_of(object, namespace)
        if ref not in before or same(object, before[ref]):
            return object
        return without_copies(object, before[ref], await get_live(api, located(served, ref)))

    return replace(rendered, objects=await for_each(rendered.objects, one))


def without_copies(wanted: Json, recorded: Json, live: Json) -> Json:
    if all(isinstance(one, dict) for one in (wanted, recorded, live)):
        copied = {key for key in wanted if recorded.get(key) is None and same(wanted[key], live.get(key))}
        own = {key: without_copies(wanted[key], recorded.get(key), live.get(key)) for key in wanted.keys() - copied}
        return own | dict.fromkeys(copied & recorded.keys())
    if all(isinstance(one, list) and len(one) == len(wanted) for one in (wanted, recorded, live)):
        return [*map(without_copies, wanted, recorded, live)]
    return wanted
