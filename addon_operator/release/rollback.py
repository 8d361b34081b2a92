"""Revisions that are made from a record, with no chart: rollbacks, and healing."""

from addon_operator import logs
from addon_operator.chart.generated import secret_values
from addon_operator.chart.manifests import Ref
from addon_operator.errors import OperatorError
from addon_operator.release import records
from addon_operator.release.change import Change, ObjectChange
from addon_operator.release.decision import chosen_target, rollback_target
from addon_operator.release.records import Record
from addon_operator.release.revisions import NextRevision
from addon_operator.release.wanted import from_record
from addon_operator.release.writer import Writer

_INPUTS = (records.DIGEST, records.NAMED, records.RENDERED, records.HOOKS)

log = logs.logger("helm")


class RolledBack(OperatorError):
    pass


async def roll_back(writer: Writer, digest: str, cause: OperatorError) -> None:
    """Leaves a revision that has never worked, and notes that its inputs are not to be tried again."""
    release = writer.release
    await release.refresh()
    if not (target := rollback_target(release.history)):
        return
    latest = release.history[-1]
    if latest.status == "failed" or (latest.status == "deployed" and latest.note(records.UNPROVEN)):
        log.warn(f"Rolling release {release.key} back to revision {target.revision}", error=str(cause))
        wanted = await from_record(writer.records, release, target, "rollback")
        labels = _labels(writer, target) | {records.REJECTED: digest}
        annotations = {records.REJECTED_BECAUSE: records.storable(str(cause))}
        await NextRevision(writer, wanted, labels, annotations, f"revision {latest.revision} did not work").make()
        raise RolledBack(f"rolled back to revision {target.revision}: {cause}") from cause


async def roll_back_by_hand(writer: Writer, revision: int) -> list[Ref]:
    """Returns the Secrets whose given values went back. The module must be paused, or it would be upgraded again."""
    release = writer.release
    await release.refresh()
    target = chosen_target(release.history, revision)
    await writer.label({records.UNPROVEN: "true"})  # so that no later rollback takes this one for one that worked
    wanted = await from_record(writer.records, release, target, "rollback")
    change = await NextRevision(writer, wanted, _labels(writer, target), why="`module rollback` was run").make()

    def went_back(one: ObjectChange) -> bool:
        now, before = (
            secret_values([o] if o else [], release.key.namespace) for o in (one.facts.wanted, one.facts.live)
        )
        return any(value != before.get(key) for key, value in now.items() if key not in (wanted.generated or ()))

    return [one.ref for one in change.objects if went_back(one)]


async def heal(writer: Writer) -> Change:
    """Makes the last revision again, for a module that cannot be brought to its present inputs."""
    latest = writer.release.history[-1]
    wanted = await from_record(writer.records, writer.release, latest, "upgrade")
    labels = _labels(writer, latest) | {note: latest.note(note) for note in (records.REJECTED, records.UNPROVEN)}
    annotations = {records.REJECTED_BECAUSE: latest.rejected_because}
    return await NextRevision(writer, wanted, labels, annotations, "an object was absent").make()


def _labels(writer: Writer, target: Record) -> dict[str, str]:
    """The module's labels as the last record has them, and the notes on the target's inputs."""
    ours = next((record for record in reversed(writer.release.history) if record.owner), writer.release.history[-1])
    labels = {key: value for key, value in ours.labels.items() if key in records.OF_THE_MODULE}
    labels[records.GO_CHECKSUM] = target.labels.get(records.GO_CHECKSUM, "")
    return labels | {note: target.note(note) for note in _INPUTS}
