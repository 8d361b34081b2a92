"""Clears away what a failed or interrupted revision applied. Helm compares with the last good one, and misses that.

No record goes before a later one exists, so that dying here loses track of nothing.
"""

from collections.abc import Sequence

from addon_operator import logs
from addon_operator.chart.manifests import Identity, merge_patch, ref_of
from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import ApiError
from addon_operator.release import keeping
from addon_operator.release.change import Action, Change
from addon_operator.release.live import find_resource, located
from addon_operator.release.observe import Recorded
from addon_operator.release.records import Record
from addon_operator.release.writer import Writer

log = logs.logger("helm")


async def unlock(writer: Writer) -> None:
    """We are the release's only writer and are idle, so whoever left a revision pending has died."""
    history = writer.release.history
    for index, record in enumerate(history):
        if record.interrupted:
            log.warn(f"Revision {record.revision} was left {record.status}; starting it again")
            history[index] = await writer.records.mark_failed(record)


async def delete_leftovers(writer: Writer, change: Change, known_to_helm: Sequence[Json]) -> None:
    served, namespace = await writer.api.discovery.served(), writer.release.key.namespace
    by_helm = {located(served, ref_of(object, namespace)).identity for object in known_to_helm}
    for doomed in change.of(Action.DELETE):
        if doomed.ref.identity not in by_helm:
            await keeping.delete(writer.api, doomed)


async def drop_tries(writer: Writer, tries: Sequence[Record]) -> None:
    """Once a later revision stands for them."""
    history = writer.release.history
    for record in tries:
        if history and history[-1].revision > record.revision:
            await writer.records.delete(record)
            history[:] = [other for other in history if other.uid != record.uid]


async def revert_fields(writer: Writer, recorded: Recorded, now: Sequence[Json]) -> None:
    """Bring objects that an unfinished revision changed to what the release holds `now`."""
    api, namespace = writer.api, writer.release.key.namespace

    def by_identity(objects: Sequence[Json]) -> dict[Identity, Json]:
        return {ref_of(object, namespace).identity: object for object in objects}

    before, after = by_identity(recorded.whole), by_identity(now)
    for object in recorded.partial:
        identity = ref_of(object, namespace).identity
        wanted = after.get(identity)
        if wanted is None or object in (wanted, before.get(identity)):
            continue
        ref, patch = ref_of(wanted, namespace), merge_patch(object, wanted)
        if patch["metadata"].get("annotations", {}) is None:  # Helm's own are there too
            patch["metadata"]["annotations"] = dict.fromkeys(object["metadata"]["annotations"])
        try:
            if resource := await find_resource(api, ref):
                await api.patch(resource, ref.namespace, ref.name, patch, fieldManager="helm")
        except ApiError as error:
            if error.status != 404:
                log.warn(f"{ref} may keep fields of an unfinished revision", error=str(error))
