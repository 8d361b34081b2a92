"""What a release needs, decided from its records."""

import pytest

from addon_operator.helm.release import records
from addon_operator.helm.release.decision import Need, is_paused, need, rollback_target, unfinished_revisions
from addon_operator.helm.render import manifests


def record(status, revision=1, **notes):
    labels = {getattr(records, name.upper()): text for name, text in notes.items()}
    labels = {"status": status, "version": str(revision), records.REVISION: str(revision)} | labels
    return records.Record("ns", "record", "uid", labels)


@pytest.mark.parametrize(
    ("latest", "flags", "expected"),
    [
        (None, {}, Need.INSTALL),
        (record("deployed", digest="d"), {}, Need.NOTHING),
        (record("deployed", digest="d"), {"calls_lookup": True}, Need.COMPARE),
        (record("deployed", digest="d"), {"forced": True}, Need.UPGRADE),
        (record("deployed", digest="other"), {}, Need.COMPARE),
        (record("deployed", rejected="d"), {}, Need.STAY_ROLLED_BACK),
        (record("deployed", rejected="d"), {"forced": True}, Need.UPGRADE),
        (record("failed", digest="d"), {}, Need.RECOVER),
        (record("pending-upgrade", digest="d"), {"forced": True}, Need.RECOVER),
    ],
)
def test_need(latest, flags, expected):
    assert need(latest, "d", **{"calls_lookup": False, "forced": False} | flags) is expected


def test_a_digest_that_helm_copied_to_a_later_revision_does_not_count():
    copied = records.Record("ns", "record", "uid", {**record("deployed", digest="d").labels, "version": "2"})
    assert need(copied, "d", calls_lookup=False, forced=False) is Need.COMPARE


def test_maintenance_pauses_only_a_release_that_is_marked():
    marked = record("deployed")
    assert not is_paused(marked, True)
    marked.labels[manifests.MAINTENANCE] = "true"
    assert (is_paused(marked, True), is_paused(marked, False), is_paused(None, True)) == (True, False, False)


def test_wrecks_and_the_rollback_target():
    history = [record("superseded"), record("deployed", 2, unproven="true"), record("failed", 3), record("failed", 4)]
    assert unfinished_revisions(history) == (history[1], history[2:])
    assert unfinished_revisions(history[2:]) == (None, history[2:])
    assert (rollback_target(history), rollback_target(history[1:])) == (history[0], None)
