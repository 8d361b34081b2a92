"""Gives live objects the values that their chart sets, where Helm's own patch misses them."""

from collections.abc import Sequence

from addon_operator import logs
from addon_operator.chart.manifests import Ref, is_custom
from addon_operator.documents.jsonio import Json, same
from addon_operator.documents.paths import ABSENT, split_pointer
from addon_operator.kube.api import Api, ApiError
from addon_operator.release import drift
from addon_operator.release.facts import ObjectFacts, Owner
from addon_operator.release.live import find_resource

# Helm's patch tells the items of these lists apart by one key, which two items may share. It gets the rest of a
# built-in kind right, so whatever else differs afterwards is the work of the chart's own hooks or of a controller.
_AMBIGUOUS_LISTS = {"ports", "topologySpreadConstraints", "hostAliases"}

log = logs.logger("helm")


def may_be_missed(ref: Ref, wanted: Json) -> bool:
    """A custom resource gets only what differs between two manifests, whatever the live object has."""
    return is_custom(ref) or _has_ambiguous_list(wanted.get("spec"))


def _has_ambiguous_list(value: Json) -> bool:
    if isinstance(value, dict):
        return bool(value.keys() & _AMBIGUOUS_LISTS) or any(map(_has_ambiguous_list, value.values()))
    return isinstance(value, list) and any(map(_has_ambiguous_list, value))


async def mend(api: Api, ref: Ref, wanted: Json, live: Json, ignored: Sequence[str]) -> None:
    """After an upgrade, once."""
    found = drift.differences(wanted, live, ignored)
    found = [d for d in found if is_custom(ref) or _AMBIGUOUS_LISTS & {*split_pointer(d.pointer)}]
    try:
        if found and (resource := await find_resource(api, ref)):
            correction = await drift.correction(api, resource, live, found)
            if correction.differences:
                await drift.correct(api, resource, live, correction)
                log.info(f"{ref.title} lacked {', '.join(d.pointer for d in correction.differences)}; mended")
    except ApiError as error:
        if error.is_transient or error.status == 409:  # the module's next try looks again
            raise
        log.warn(f"{ref.title} cannot be given all the fields that its chart sets", error=str(error))


async def clear_the_way(api: Api, facts: ObjectFacts, ignored: Sequence[str]) -> None:
    """Before an upgrade, undo an edit that Helm's patch would make invalid, such as a `value` over a `valueFrom`."""
    if facts.owner is not Owner.THIS_RELEASE or facts.recorded is None or facts.wanted is None or is_custom(facts.ref):
        return
    found = [
        d for d in drift.differences(facts.recorded, facts.live, ignored) if d.operation["op"] == "add" and d.parent
    ]
    try:
        if found and (resource := await find_resource(api, facts.ref)):
            correction = await drift.correction(api, resource, facts.live, found)
            if correction.replaces_parents:
                await drift.correct(api, resource, facts.live, correction)
    except ApiError as error:
        log.debug(f"An edit of {facts.ref.title} is left to Helm", error=str(error))


def with_live_values(wanted: Json, recorded: Json, live: Json, ignored: Sequence[str]) -> Json:
    """`wanted`, with each ignored field as it is live, unless the chart's own value for it has changed."""
    for path in map(split_pointer, ignored):
        ours, theirs = drift.value_at(wanted, wanted, path), drift.value_at(live, wanted, path)
        if ours is not ABSENT and theirs is not ABSENT and same(ours, drift.value_at(recorded, wanted, path)):
            wanted = _with(wanted, path, theirs)
    return wanted


def _with(document: Json, path: Sequence[str], value: Json) -> Json:
    if not path:
        return value
    copy = document.copy()
    step: Json = int(path[0]) if isinstance(copy, list) else path[0]
    copy[step] = _with(copy[step], path[1:], value)
    return copy
