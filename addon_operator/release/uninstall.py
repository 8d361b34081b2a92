"""Uninstalls a release, but for the objects that the gate keeps."""

from collections.abc import Awaitable, Callable, Sequence

from addon_operator import logs
from addon_operator.chart.helm import HelmFailed
from addon_operator.documents.jsonio import Json
from addon_operator.release import keeping, removed_apis
from addon_operator.release.change import Action, Change
from addon_operator.release.gate import Why
from addon_operator.release.observe import Recorded
from addon_operator.release.records import REVISION
from addon_operator.release.writer import Writer

log = logs.logger("helm")


async def uninstall(writer: Writer, why: Why, last_check: Callable[[], Awaitable[None]]) -> Change:
    """`last_check` is called just before anything is written, and raises if the release is to stay after all."""
    release, records = writer.release, writer.records
    facts = await writer.observe(await Recorded.read(records, release.history), [])
    await last_check()
    change = await writer.keep_data(writer.change_of(facts, why), facts, why)
    # Helm deletes what the last record lists: not what only earlier ones have, and whatever the live objects say.
    kept = {change.ref for change in change.of(Action.KEEP)}
    doomed = await removed_apis.moved(writer.api, release.key, [f.recorded for f in facts if f.ref not in kept])
    if doomed != await records.objects(release.history[-1]):
        await writer.label({REVISION: ""})  # its notes no longer hold, should the module come back before helm runs
        release.history[-1] = await records.rewrite(release.history[-1], doomed)
    log.info(f"Uninstalling release {release.key}, as {why}")
    try:
        await writer.run_helm("uninstall", release.key.name)
    except HelmFailed:
        if release.history:  # a chart that deletes its namespace takes the records along
            raise
    if release.history:
        raise HelmFailed(f"helm uninstall left the records of release {release.key} behind")
    release.deployed = None
    return change


async def remove_crds(writer: Writer, crds: Sequence[Json], last_check: Callable[[], Awaitable[None]]) -> None:
    """Those of a module's `crds/`, which no release lists."""
    for crd in crds:
        facts = await writer.observe(Recorded([crd]), [])
        await last_check()
        change = await writer.keep_data(writer.change_of(facts, Why.UNUSED_CRD), facts, Why.UNUSED_CRD)
        for doomed in change.of(Action.DELETE):
            await keeping.delete(writer.api, doomed)
