"""Asks the API server beforehand whether it would take an object.

Only two answers count: a field is immutable, or the object is invalid as a new one too. A dry run merges differently
from Helm, and the upgrade may be what mends a broken webhook or policy.
"""

import re
from collections.abc import Awaitable, Sequence
from dataclasses import replace

from addon_operator import logs
from addon_operator.chart.manifests import Manifest, hook_events, ref_of
from addon_operator.documents.jsonio import Json, same
from addon_operator.kube.api import MERGE_PATCH, Api, ApiError
from addon_operator.release.change import may_be_replaced
from addon_operator.release.facts import CRD, ObjectFacts
from addon_operator.release.live import for_each, located
from addon_operator.release.observe import Observer, Recorded

_IMMUTABLE = re.compile(r"(?<![.\w])immutable\b(?!: [A-Z])|(may not|cannot) (be )?change|updates to .* are forbidden")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_FIELD = re.compile(r"([\w.\[\]-]+): (?:Invalid value|Forbidden)")
_NOT_ABOUT_THE_OBJECT = re.compile("denied (the )?request|already allocated")
_LONGEST = 1000


async def foresee(
    api: Api, observer: Observer, recorded: Recorded, wanted: Manifest, *, install: bool, forced: bool = False
) -> list[ObjectFacts]:
    """All the facts for an install or an upgrade."""
    facts = await observer.facts(recorded, wanted.objects)
    if install and not any(one.live for one in facts):  # it may meet the objects of an earlier try
        return facts
    # A hook may be what removes the obstacle, and then nothing is refused.
    prepares = any(f"pre-{'install' if install else 'upgrade'}" in hook_events(hook) for hook in wanted.hooks)
    found = []
    facts = await _tried(api, facts, recorded.partial, observer.rules.release.namespace)
    if any(one.immutable for one in facts):
        leaving = sum(one.wanted is None for one in facts)
        facts = await observer.with_use(facts, lambda one: one.wanted is None or bool(one.immutable), leaving)
    for one in facts:
        if (prepares or forced) and (one.invalid or not may_be_replaced(one, observer.rules)):
            one = replace(one, immutable="", invalid="")
        found.append(one)
    return found


async def _tried(
    api: Api, objects: Sequence[ObjectFacts], partial: Sequence[Json], namespace: str
) -> list[ObjectFacts]:
    """The same facts, with what the server says of each wanted object that is new or has changed."""
    served = await api.discovery.served()
    unfinished = {located(served, ref_of(object, namespace)).identity: object for object in partial}

    def former(facts: ObjectFacts) -> Json:
        """An object may be going back to the last whole revision, from what an unfinished one has made of it."""
        return (
            unfinished.get(facts.ref.identity, facts.recorded) if same(facts.wanted, facts.recorded) else facts.recorded
        )

    changed = [facts for facts in objects if facts.wanted is not None and not same(facts.wanted, former(facts))]
    new_schemas = {facts.ref.name for facts in changed if facts.kind == CRD}
    to_try = {facts.ref for facts in changed}

    async def one(facts: ObjectFacts) -> ObjectFacts:
        ref = facts.ref
        resource = served.find(ref.kind, ref.api_version)
        if ref not in to_try or not resource or not ref.name or f"{resource.plural}.{ref.group}" in new_schemas:
            return facts
        if facts.live is not None:
            # A merge patch replaces a list whole, and with a Pod's containers would go what admission has added.
            form = "application/strategic-merge-patch+json" if facts.kind == ("", "Pod") else MERGE_PATCH
            patch = changed_fields(former(facts), facts.wanted)
            said = await _objection(api.patch(resource, ref.namespace, ref.name, patch, form, dryRun="All"))
            if not said:
                return replace(facts, untried=said is None)
            if field := immutable_field(said):
                facts = replace(facts, immutable=field)
        metadata = facts.wanted["metadata"] | ({"namespace": ref.namespace} if ref.namespace else {})
        said = await _objection(api.create(resource, facts.wanted | {"metadata": metadata}, dryRun="All"))
        return replace(facts, invalid=logs.masked(said or "")[:_LONGEST], untried=said is None)

    return await for_each(objects, one)


async def _objection(request: Awaitable[Json]) -> str | None:
    """None if we may not ask."""
    try:
        await request
    except ApiError as error:
        if error.status == 403:
            return None
        if error.status == 422 and not _NOT_ABOUT_THE_OBJECT.search(str(error)):
            return str(error)
    return ""


def immutable_field(message: str) -> str:
    """The field that the server's message calls immutable, or nothing."""
    message = _QUOTED.sub("", message)  # the object's name and values, which may have any word in them
    if not (said := _IMMUTABLE.search(message)):
        return ""
    return next(reversed(_FIELD.findall(message[: said.start()])), "a field")


def changed_fields(old: Json, new: Json) -> Json:
    """The JSON merge patch from `old` to `new`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    changed = {key: changed_fields(old.get(key), value) for key, value in new.items() if not same(old.get(key), value)}
    return dict.fromkeys(old.keys() - new.keys()) | changed
