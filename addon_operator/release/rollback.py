"""Returns a release to an earlier revision: when asked to, or after a failed upgrade and until its inputs change."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NoReturn

from addon_operator import logs
from addon_operator.chart.manifests import Ref, ref_of
from addon_operator.documents.jsonio import Json, same
from addon_operator.documents.paths import differing
from addon_operator.errors import OperatorError
from addon_operator.release import fields, records, recover
from addon_operator.release.attempt import Attempt
from addon_operator.release.change import Action, Change
from addon_operator.release.decision import chosen_target, rollback_target
from addon_operator.release.dry_run import foresee
from addon_operator.release.facts import SECRET, ObjectFacts
from addon_operator.release.gate import Why
from addon_operator.release.live import located
from addon_operator.release.observe import Recorded
from addon_operator.release.progress import NewRevision
from addon_operator.release.records import Record
from addon_operator.release.writer import Writer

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
        await _reject(attempt, target, logs.masked(str(cause)), f"revision {latest.revision} did not work")
        raise RolledBack(f"rolled back to revision {target.revision}: {cause}") from cause


async def stay_rolled_back(attempt: Attempt) -> NoReturn:
    latest, name = attempt.writer.release.history[-1], attempt.writer.module
    if attempt.request.absent:
        await _reject(attempt, latest, latest.rejected_because, "an object was absent")
    advice = f"this upgrade was rolled back; change the module, or run `addon-operator module reconcile {name}`"
    raise RolledBack(f"{advice}. It failed with: {latest.rejected_because}" if latest.rejected_because else advice)


async def _reject(attempt: Attempt, target: Record, cause: str, why: str) -> None:
    writer = attempt.writer
    await return_to(writer, target, why)
    labels = attempt.labels(writer.release.history[-1].revision, None) | _inputs_of(target)
    await writer.label(labels | {records.REJECTED: attempt.renders.digest}, cause)


async def roll_back_by_hand(writer: Writer, revision: int) -> list[Ref]:
    """Returns the Secrets whose values went back. The module must be paused, or its next run would upgrade again."""
    release = writer.release
    await release.refresh()
    target, left = chosen_target(release.history, revision), release.history[-1]
    await writer.label(
        {records.UNPROVEN: "true"}, left.rejected_because
    )  # no later rollback takes it for one that worked
    change = await return_to(writer, target, "`module rollback` was run")
    ours = {key: value for key, value in left.labels.items() if key.startswith("addon-operator.io/")}
    cleared = dict.fromkeys((records.UNCHECKED, records.UNPROVEN, records.REJECTED), "")
    await writer.label(ours | cleared | _inputs_of(target) | {records.REVISION: str(release.history[-1].revision)})
    secrets = [one.facts for one in change.of(Action.UPDATE, Action.REPLACE) if one.facts.kind == SECRET]
    return [f.ref for f in secrets if any(not same(f.recorded.get(p), f.wanted.get(p)) for p in ("data", "stringData"))]


def _inputs_of(target: Record) -> dict[str, str]:
    return {note: target.note(note) for note in (records.DIGEST, records.NAMED, records.RENDERED, records.HOOKS)}


async def return_to(writer: Writer, target: Record, why: str) -> Change:
    release = writer.release
    recorded, wanted = await Recorded.read(writer.records, release.history), await writer.records.manifest(target)
    facts = await foresee(writer.api, writer.observer(), recorded, replace(wanted, hooks=[]), install=False)
    change = writer.change_of(facts, Why.ROLLED_BACK)
    new = await _described(writer, target, change, why)
    async with writer.shields.for_helm() as shield:
        change = await writer.protect(change, facts, Why.ROLLED_BACK, shield)
        held = await _prepare(writer, change, facts)
        async with _sparing_ignored_fields(writer, target, wanted.objects, held, facts):
            with writer.progress.making(new):
                limit = f"--history-max={writer.helm.history_max}"
                await writer.run_helm("rollback", release.key.name, str(target.revision), limit)
    await writer.check_objects(wanted.objects)
    return change


async def _prepare(writer: Writer, change: Change, facts: Sequence[ObjectFacts]) -> list[Json]:
    """Returns the objects of the last revision."""
    release = writer.release
    await recover.unlock(writer)
    held, served = await writer.records.objects(release.history[-1]), await writer.api.discovery.served()
    await recover.delete_leftovers(writer, change, held)
    await writer.clear_the_way(change, facts)
    # Helm fails on a live object that the target has and the last record lacks: one that was kept, or that a failed
    # upgrade has not got to deleting.
    listed = {located(served, ref_of(object, release.key.namespace)).identity for object in held}
    if survivors := [f.wanted for f in facts if f.wanted and f.live and f.ref.identity not in listed]:
        release.history[-1] = await writer.records.rewrite(release.history[-1], [*held, *survivors])
    return held


@asynccontextmanager
async def _sparing_ignored_fields(
    writer: Writer, target: Record, wanted: list[Json], held: list[Json], facts: Sequence[ObjectFacts]
) -> AsyncIterator[None]:
    """A rollback has no post-renderer, so for its time the target's record has the live values of `driftIgnore`."""
    release, namespace = writer.release, writer.release.key.namespace
    last = {ref_of(object, namespace): object for object in held}
    live = {ref_of(one.wanted, namespace): one.live for one in facts if one.wanted}

    def spared(object: Json) -> Json:
        ref = ref_of(object, namespace)
        return fields.with_live_values(object, last.get(ref), live.get(ref), writer.drift_ignore)

    if (objects := [*map(spared, wanted)]) == wanted:
        yield
        return
    newest = release.history[-1].revision
    await writer.records.rewrite(target, objects)
    try:
        yield
    finally:
        for index, record in enumerate(release.history):
            if record.uid == target.uid or record.revision > newest:
                release.history[index] = await writer.records.rewrite(record, wanted)
        release.deployed = None


async def _described(writer: Writer, target: Record, change: Change, why: str) -> NewRevision:
    former = writer.release.history[-1]
    before, after = await writer.records.contents(former), await writer.records.contents(target)
    changed = differing(before.values, after.values)
    return NewRevision(writer.release, "rollback", change, after.chart, target, former, before.chart, changed, why)
