"""Returns a release to its last good revision, and keeps it there until its inputs change."""

from typing import NoReturn

from addon_operator import logs
from addon_operator.errors import OperatorError
from addon_operator.helm.release import keeping, records, recover
from addon_operator.helm.release.attempt import Attempt
from addon_operator.helm.release.change import Change, change_of
from addon_operator.helm.release.decision import rollback_target
from addon_operator.helm.release.gate import Why
from addon_operator.helm.release.live import located
from addon_operator.helm.release.observe import Recorded
from addon_operator.helm.release.records import Record
from addon_operator.helm.release.writer import Writer
from addon_operator.helm.render.manifests import ref_of

log = logs.logger("helm")


class RolledBack(OperatorError):
    pass


async def roll_back(attempt: Attempt, cause: OperatorError) -> None:
    """Only from a revision that never worked: workloads that fall ill later are not the upgrade's fault."""
    release = attempt.writer.release
    await release.refresh()
    if not (target := rollback_target(release.history)):
        return
    latest = release.history[-1]
    if latest.status == "failed" or (latest.status == "deployed" and latest.note(records.UNPROVEN)):
        log.warn(f"Rolling release {release.key} back to revision {target.revision}", error=str(cause))
        await _reject(attempt, target, logs.masked(str(cause)))
        raise RolledBack(f"rolled back to revision {target.revision}: {cause}") from cause


async def stay_rolled_back(attempt: Attempt) -> NoReturn:
    latest, name = attempt.writer.release.history[-1], attempt.writer.module
    if attempt.request.absent:
        await _reject(attempt, latest, latest.rejected_because)
    advice = f"this upgrade was rolled back; change the module, or run `addon-operator module reconcile {name}`"
    raise RolledBack(f"{advice}. It failed with: {latest.rejected_because}" if latest.rejected_because else advice)


async def _reject(attempt: Attempt, target: Record, cause: str) -> None:
    writer = attempt.writer
    await return_to(writer, target)
    of_target = {note: target.note(note) for note in (records.DIGEST, records.NAMED, records.RENDERED, records.HOOKS)}
    labels = attempt.labels(writer.release.history[-1].revision, None) | of_target
    await writer.label(labels | {records.REJECTED: attempt.renders.digest}, cause)


async def return_to(writer: Writer, target: Record) -> Change:
    release, helm = writer.release, writer.helm
    facts = await writer.observe(
        await Recorded.read(writer.records, release.history), await writer.records.objects(target)
    )
    change = change_of(facts, writer.rules, Why.ROLLED_BACK)
    await writer.protect(change)
    held, served = await writer.records.objects(release.history[-1]), await writer.api.discovery.served()
    await recover.delete_leftovers(writer, change, held)
    # Helm fails on a live object that the target has and the last record lacks: one that was kept, or that a failed
    # upgrade has not got to deleting.
    listed = {located(served, ref_of(object, release.key.namespace)).identity for object in held}
    if survivors := [f.wanted for f in facts if f.wanted and f.live and f.ref.identity not in listed]:
        release.history[-1] = await writer.records.rewrite(release.history[-1], [*held, *survivors])
    await writer.run_helm("rollback", release.key.name, str(target.revision), f"--history-max={helm.history_max}")
    for one in facts:
        if one.wanted:
            await keeping.unmark(writer.api, one.ref, one.live, one.wanted)
    return change
