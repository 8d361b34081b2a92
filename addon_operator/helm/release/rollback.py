"""Returns a release to its last good revision, and keeps it there until its inputs change."""

from typing import NoReturn

from addon_operator import logs
from addon_operator.errors import OperatorError
from addon_operator.helm.release.attempt import Attempt
from addon_operator.helm.release.decision import rollback_target
from addon_operator.helm.release.records import DIGEST, REJECTED, RENDERED, UNPROVEN, Record
from addon_operator.helm.render.manifests import MAINTENANCE, ref_of

log = logs.logger("helm")


class RolledBack(OperatorError):
    pass


async def roll_back(attempt: Attempt, cause: OperatorError) -> None:
    """Only from a revision that never worked: workloads that fall ill later are not the upgrade's fault."""
    attempt.history = await attempt.records.history(attempt.place)
    if not (target := rollback_target(attempt.history)):
        return
    latest = attempt.history[-1]
    if latest.status == "failed" or (latest.status == "deployed" and latest.note(UNPROVEN)):
        log.warn(f"Rolling release {attempt.place} back to revision {target.revision}", error=str(cause))
        await _return_to(attempt, target, logs.masked(str(cause)))
        raise RolledBack(f"rolled back to revision {target.revision}: {cause}") from cause


async def stay_rolled_back(attempt: Attempt, *, heal: bool) -> NoReturn:
    cause, name = attempt.history[-1].rejected_because, attempt.inputs.module.name
    if heal:
        await _return_to(attempt, attempt.history[-1], cause)
    advice = f"this upgrade was rolled back; change the module, or run `addon-operator module reconcile {name}`"
    raise RolledBack(f"{advice}. It failed with: {cause}" if cause else advice)


async def _return_to(attempt: Attempt, target: Record, cause: str) -> None:
    helm, place, latest = attempt.helm, attempt.place, attempt.history[-1]
    if latest.status == "failed" and await helm.major() < 4:
        await _list_survivors(attempt, latest, target)
    await helm.change(
        "rollback", place.namespace, place.name, f"{target.revision}", f"--history-max={helm.history_max}"
    )
    await attempt.confirm(latest.revision + 1)
    labels = attempt.labels(attempt.history[-1].revision, target.note(RENDERED), unproven=False)
    of_target = {MAINTENANCE: target.labels.get(MAINTENANCE, "false"), DIGEST: target.note(DIGEST)}
    await attempt.label(labels | of_target | {REJECTED: attempt.digest}, cause)


async def _list_survivors(attempt: Attempt, failed: Record, target: Record) -> None:
    """A failed upgrade has not deleted what it drops, and Helm 3 refuses objects that its record lacks."""
    records, namespace = attempt.records, attempt.place.namespace
    held = await records.objects(failed)
    listed = {ref_of(object, namespace).identity for object in held}
    if dropped := [o for o in await records.objects(target) if ref_of(o, namespace).identity not in listed]:
        await records.rewrite(failed, [*held, *dropped])
