"""The one gate that every deletion passes. Plain functions, to be asked with fresh facts just before deleting."""

from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from addon_operator.documents.jsonio import Json
from addon_operator.helm.release.facts import ADDED_KEEP, CRD, CREATED_FOR, NAMESPACE, ObjectFacts, Owner, Rules
from addon_operator.helm.render import werf
from addon_operator.helm.render.manifests import Identity, annotations_of

_VOLUMES = {("", "PersistentVolumeClaim"), ("", "PersistentVolume")}


class Why(StrEnum):
    """Every way in which an object can leave."""

    DISABLED = "the module is disabled"
    GONE = "the module is gone"
    MOVED = "the release moves to another namespace"
    DROPPED = "the chart no longer renders it"
    ROLLED_BACK = "the revision is rolled back"
    UNFINISHED = "only an unfinished revision had it"
    UNUSED_CRD = "no module uses it any more"


class Kept(NamedTuple):
    reason: str
    is_orphan: bool = True  # nobody else looks after it, so the user is told


def missing_confirmation(module: str, *, asked_for: bool, confirmed: Collection[str]) -> str:
    """Why a module's release may not be uninstalled at all, or nothing."""
    if not asked_for or module in confirmed:
        return ""
    way_on = f"add {module} to the ConfigMap's annotation addon-operator.io/allow-disabling"
    return f"uninstalling it needs confirmation: {way_on}"


def kept_objects(leaving: Sequence[ObjectFacts], wanted: Collection[Identity], rules: Rules) -> dict[Identity, Kept]:
    """Those of the live objects that must stay. The others may be deleted. The release goes on having `wanted`."""
    kept: dict[Identity, Kept] = {}
    going: set[Identity] = set()
    # Deleting a CRD or a Namespace deletes all that is in it, so their turn comes when the rest is known.
    for facts in sorted(leaving, key=lambda facts: (facts.kind == NAMESPACE, facts.kind == CRD)):
        found = _not_ours(facts) or _asked_to_keep(facts) or _holds_data(facts, rules, going, chain(kept, wanted))
        if found:
            kept[facts.ref.identity] = found
        else:
            going.add(facts.ref.identity)
    return kept


def _not_ours(facts: ObjectFacts) -> Kept | None:
    if facts.owner in (Owner.ANOTHER_MODULE, Owner.SOMEONE_ELSE):
        return Kept(f"release {facts.owner_key} has it now", is_orphan=False)
    if facts.unfinished and facts.owner is not Owner.THIS_RELEASE:
        return Kept("the release never took it", is_orphan=False)
    if facts.kind == CRD and facts.needed_by:
        return Kept(f"{facts.needed_by} needs it", is_orphan=False)
    return None


def _asked_to_keep(facts: ObjectFacts) -> Kept | None:
    marked_by_user = _says_keep(facts.live) and ADDED_KEEP not in annotations_of(facts.live)
    if marked_by_user or _says_keep(facts.recorded) or _says_keep(facts.wanted):
        return Kept("it is marked helm.sh/resource-policy: keep")
    if any(map(werf.asks_to_keep, (facts.live, facts.recorded, facts.wanted))):
        return Kept("a werf.io annotation says to keep it")
    return None


def _says_keep(object: Json) -> bool:
    return str(annotations_of(object).get("helm.sh/resource-policy", "")).strip().lower() == "keep"


def _holds_data(facts: ObjectFacts, rules: Rules, going: set[Identity], staying: Iterable[Identity]) -> Kept | None:
    if facts.kind == CRD:
        if facts.contents is None:
            return Kept("its objects cannot be listed")
        return Kept("it still has objects") if facts.contents - going else None
    if not rules.delete_data:
        if facts.kind in _VOLUMES or facts.kind == NAMESPACE:
            return Kept("it may hold data")
        return Kept("it owns a PersistentVolumeClaim") if facts.owns_claim else None
    if facts.kind != NAMESPACE:
        return None
    if facts.ref.name == rules.own_namespace:
        return Kept("it is the operator's")
    if annotations_of(facts.live).get(CREATED_FOR) != str(rules.release):
        return Kept("it was there before the release")
    if facts.needed_by:
        return Kept(f"it holds objects of {facts.needed_by}")
    return Kept("it holds objects that stay") if any(key[2] == facts.ref.name for key in staying) else None


def against_replacing(facts: ObjectFacts) -> str:
    """Why an object may not be deleted and made again, or nothing. `release.deleteData` does not lift this."""
    if facts.kind in (*_VOLUMES, CRD, NAMESPACE) or facts.owns_claim:
        return "it may hold data"
    kept = _asked_to_keep(facts)
    return kept.reason if kept else ""
