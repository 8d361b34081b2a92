"""Labels a release and its objects while it is in maintenance, with no render and no revision."""

from addon_operator.chart.manifests import Ref, labels_of, ref_of
from addon_operator.kube.api import Api
from addon_operator.release.live import for_each, get_live, patch_metadata
from addon_operator.release.records import MAINTENANCE, Records
from addon_operator.release.state import Release


async def mark(api: Api, records: Records, release: Release, *, in_maintenance: bool) -> None:
    """The records come last, so that a kill half way leaves the work to be done again."""
    history = release.history
    marked = [index for index, record in enumerate(history) if record.labels.get(MAINTENANCE) == "true"]
    if not release.is_ours or (len(history) - 1 in marked if in_maintenance else not marked):
        return

    async def label(ref: Ref) -> None:
        live = await get_live(api, ref)
        if live and (MAINTENANCE in labels_of(live)) != in_maintenance:
            await patch_metadata(api, ref, {"labels": {MAINTENANCE: "" if in_maintenance else None}})

    await for_each((ref_of(object, release.key.namespace) for object in await records.objects(history[-1])), label)
    for index in [len(history) - 1] if in_maintenance else marked:
        release.put(await records.label(history[index], {MAINTENANCE: str(in_maintenance).lower()}))
