"""What a release needs, decided from its records alone."""

from collections.abc import Sequence
from enum import Enum, auto

from addon_operator.helm.release.records import DIGEST, REJECTED, UNPROVEN, Record
from addon_operator.helm.render.manifests import MAINTENANCE


class Need(Enum):
    NOTHING = auto()  # unless an object is absent
    COMPARE = auto()  # the rendered manifest decides
    INSTALL = auto()
    UPGRADE = auto()
    RECOVER = auto()  # clear away a failed or interrupted revision, then upgrade
    STAY_ROLLED_BACK = auto()


def is_paused(latest: Record | None, maintenance: bool) -> bool:
    """In maintenance, and marked so by the one upgrade that entering it takes."""
    return (
        maintenance and latest is not None and latest.status == "deployed" and latest.labels.get(MAINTENANCE) == "true"
    )


def need(latest: Record | None, digest: str, *, calls_lookup: bool, forced: bool) -> Need:
    if latest is None:
        return Need.INSTALL
    if latest.status != "deployed":
        return Need.RECOVER
    if forced:
        return Need.UPGRADE
    if latest.note(REJECTED) == digest:
        return Need.STAY_ROLLED_BACK
    return Need.NOTHING if latest.note(DIGEST) == digest and not calls_lookup else Need.COMPARE


def _whole(history: Sequence[Record]) -> list[Record]:
    """The revisions that were applied in full. A rollback that fails marks the failed one before it as superseded."""
    deployed = max((r.revision for r in history if r.status == "deployed"), default=float("inf"))
    return [r for r in history if r.status in ("deployed", "superseded") and r.revision <= deployed]


def unfinished_revisions(history: Sequence[Record]) -> tuple[Record | None, list[Record]]:
    """The last revision that was applied in full, and those after it, which may have been applied in part."""
    whole = next(reversed(_whole(history)), None)
    after = [record for record in history if not whole or record.revision > whole.revision]
    return whole, [record for record in after if record.status != "uninstalled"]


def rollback_target(history: Sequence[Record]) -> Record | None:
    """The last revision before the newest that worked."""
    good = [r for r in _whole(history) if r is not history[-1] and not r.note(UNPROVEN)]
    return good[-1] if good else None
