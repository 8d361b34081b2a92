"""Asks the API server beforehand what it would make of each object that may have to be written.

Only three objections count: a field is immutable, the object is invalid as a new one too, or a value has the wrong
type. The change may be what mends a broken webhook or policy.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from addon_operator import logs
from addon_operator.chart.manifests import labels_of
from addon_operator.documents.paths import find
from addon_operator.release import drift, fields
from addon_operator.release.apply import Applier, Rejected
from addon_operator.release.facts import CRD, ObjectFacts
from addon_operator.release.live import for_each

log = logs.logger("helm")


def kinds_with_new_schemas(objects: Sequence[ObjectFacts]) -> set[tuple[str, str]]:
    """The kinds whose CRDs the change makes or updates."""
    specs = [f.wanted.get("spec") or {} for f in objects if f.kind == CRD and f.wanted and (f.is_changed or not f.live)]
    return {(str(spec.get("group")), str(find(spec, ("names", "kind")))) for spec in specs}


async def with_dry_runs(
    applier: Applier, objects: Sequence[ObjectFacts], absent_namespaces: Collection[str], *, distrust: bool
) -> list[ObjectFacts]:
    """The same facts, with what the API server says. With `distrust` it is asked about unchanged objects too."""
    new_schemas, served = kinds_with_new_schemas(objects), await applier.api.discovery.served()

    async def one(facts: ObjectFacts) -> ObjectFacts:
        if facts.wanted is None:
            return facts
        if not (facts.ref.name and facts.ref.kind and facts.ref.api_version):
            return replace(facts, invalid="an object needs apiVersion, kind and metadata.name", is_malformed=True)
        is_edited = facts.live is not None and not facts.is_changed and _may_be_edited(facts, applier.drift_ignore)
        if facts.live is not None and not (facts.is_changed or is_edited or distrust):
            return facts
        is_unknown = not served.find(facts.ref.kind, facts.ref.api_version) or facts.kind in new_schemas
        if is_unknown or facts.ref.namespace in absent_namespaces:
            return replace(facts, drifted=is_edited)
        return await _tried(applier, facts, is_edited=is_edited)

    return await for_each(objects, one)


def _may_be_edited(facts: ObjectFacts, ignored: Sequence[str]) -> bool:
    lacks_mark = not fields.MANAGED_BY.items() <= labels_of(facts.live).items()
    return lacks_mark or bool(drift.differences(facts.wanted, facts.live, ignored))


async def _tried(applier: Applier, facts: ObjectFacts, *, is_edited: bool) -> ObjectFacts:
    try:
        applied = await applier.apply(facts.ref, facts.wanted, facts.versions, facts.live, dry_run=True)
    except Rejected as error:
        if error.is_outage:
            raise
        if error.status == 403:
            return replace(facts, untried=True)
        if facts.live is None or error.has_wrong_type:
            return _with_objection(facts, error)
        if error.immutable and not facts.is_changed:  # such as a claim that was made larger by hand
            log.warn(f"{facts.ref.title} stays as it is, since {error.immutable} cannot be changed back")
            return facts
        facts = replace(facts, immutable=error.immutable, drifted=is_edited)
        return await _tried_as_new(applier, facts) if error.is_invalid else facts
    drifted = facts.live is not None and drift.is_changed_by(applied.live, facts.live)
    return replace(facts, wanted=applied.sent, left_out=applied.left_out, unknown=applied.unknown, drifted=drifted)


async def _tried_as_new(applier: Applier, facts: ObjectFacts) -> ObjectFacts:
    try:
        await applier.apply(facts.ref, facts.wanted, dry_run=True)
    except Rejected as error:
        return _with_objection(facts, error)
    return facts


def _with_objection(facts: ObjectFacts, error: Rejected) -> ObjectFacts:
    if error.is_invalid or error.has_wrong_type:
        return replace(facts, invalid=error.reason, is_malformed=error.has_wrong_type)
    return facts
