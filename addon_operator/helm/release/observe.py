"""Gathers from the cluster the facts that a change is worked out from. Nothing here writes."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from addon_operator.documents.jsonio import Json
from addon_operator.helm.release.decision import unfinished_revisions
from addon_operator.helm.release.facts import (
    CRD,
    KEPT_FROM,
    NAMESPACE,
    ObjectFacts,
    Owner,
    Rules,
    is_custom,
    release_named_by,
)
from addon_operator.helm.release.live import for_each, located, resource_of
from addon_operator.helm.release.records import Record, RecordGone, Records
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.helm.render.manifests import Identity, Ref, labels_of, ref_of
from addon_operator.kube.api import Api, ApiError, Query, Resource

_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims", True)
_STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets", True)

CrdUser = Callable[[Json], Awaitable[str]]  # gives the enabled module that needs a CRD, or nothing


@dataclass(frozen=True)
class Recorded:
    """The objects that a release's records list."""

    whole: Sequence[Json] = ()  # of the last revision that was applied in full
    partial: Sequence[Json] = ()  # of those after it

    @classmethod
    async def read(cls, records: Records, history: Sequence[Record]) -> "Recorded":
        whole, unfinished = unfinished_revisions(history)
        if whole and whole.status != "deployed":  # an uninstall has begun, and later revisions may have dropped objects
            unfinished.insert(0, whole)
            whole = None
        partial = [object for record in unfinished for object in await records.objects(record)]
        return cls(await records.objects(whole) if whole else (), partial)


class Observer:
    """Good for one look, as it remembers what it has read."""

    def __init__(self, api: Api, records: Records, rules: Rules, crd_user: CrdUser) -> None:
        self._api, self._records, self.rules, self._crd_user = api, records, rules, crd_user
        self._owners: dict[ReleaseKey, Owner] = {rules.release: Owner.THIS_RELEASE}
        self._claim_owners: dict[str, set[str] | None] = {}
        self._others: dict[ReleaseKey, list[Ref]] | None = None

    async def facts(self, recorded: Recorded, wanted: Sequence[Json], *, also_leaving: int = 0) -> list[ObjectFacts]:
        namespace, discovery = self.rules.release.namespace, self._api.discovery
        served = await discovery.served()
        if not all(resource_of(served, ref_of(o, namespace)) for o in (*recorded.whole, *recorded.partial, *wanted)):
            served = await discovery.refresh()
        listed: dict[Identity, ObjectFacts] = {}
        for objects, role in ((recorded.partial, "partial"), (recorded.whole, "whole"), (wanted, "wanted")):
            for object in objects:
                ref = located(served, ref_of(object, namespace))
                known = replace(listed.get(ref.identity) or ObjectFacts(ref), ref=ref)
                if role == "wanted":
                    listed[ref.identity] = replace(known, wanted=object)
                else:
                    listed[ref.identity] = replace(known, recorded=object, unfinished=role == "partial")

        async def with_live(facts: ObjectFacts) -> ObjectFacts:
            ref, resource = facts.ref, resource_of(served, facts.ref)
            live = await self._api.get(resource, ref.namespace, ref.name) if resource and ref.name else None
            return replace(facts, live=live)

        found = [await self._with_owner(facts) for facts in await for_each(listed.values(), with_live)]
        leaving = also_leaving + sum(facts.wanted is None for facts in found)
        return [
            await self.with_use(facts, leaving) if facts.live and facts.wanted is None else facts for facts in found
        ]

    async def _with_owner(self, facts: ObjectFacts) -> ObjectFacts:
        if not all(key := release_named_by(facts.live)):
            return facts
        if key not in self._owners:
            self._owners[key] = await self._owner(key)
        if KEPT_FROM in labels_of(facts.live) and self._owners[key] is not Owner.SOMEONE_ELSE:
            return facts  # a kept object goes on naming the release that it has left
        return replace(facts, owner=self._owners[key], owner_key=key)

    async def _owner(self, key: ReleaseKey) -> Owner:
        try:
            history = await self._records.history(key)
        except ApiError as error:
            if error.is_transient:
                raise
            return Owner.SOMEONE_ELSE
        if not history or history[-1].status == "uninstalled":
            return Owner.NOBODY
        return Owner.ANOTHER_MODULE if self._records.is_ours(history[-1]) else Owner.SOMEONE_ELSE

    async def with_use(self, facts: ObjectFacts, leaving: int = 0) -> ObjectFacts:
        """Adds what would be lost with a live object. `leaving` is how many objects go at the same time."""
        if facts.kind == CRD:
            needed_by = await self._crd_user(facts.live) or await self._release_with(lambda r: _is(r, facts.ref))
            return replace(facts, needed_by=needed_by, contents=await self._objects_of(facts.live, leaving + 1))
        if facts.kind == NAMESPACE and self.rules.delete_data:
            return replace(facts, needed_by=await self._tenant_of(facts.ref.name))
        if is_custom(facts.ref):
            owners = await self._owners_of_claims(facts.ref.namespace)
            return replace(facts, owns_claim=owners is None or facts.live["metadata"]["uid"] in owners)
        return facts

    async def _objects_of(self, crd: Json, most: int) -> frozenset[Identity] | None:
        spec = crd["spec"]
        served = sorted((v for v in spec["versions"] if v["served"]), key=lambda version: not version["storage"])
        if not served:
            return None
        names = spec["names"]
        resource = Resource(f"{spec['group']}/{served[0]['name']}", names["kind"], names["plural"], False)
        found: set[Identity] = set()
        try:
            async for objects, _ in self._api.single_attempt(30).pages(Query(resource, metadata_only=True), most):
                found |= {ref_of(object, "").identity for object in objects}
                if len(found) >= most:
                    break
        except ApiError:
            return None
        return frozenset(found)

    async def _owners_of_claims(self, namespace: str) -> set[str] | None:
        """The uids of what owns a claim, directly or through a StatefulSet. None if that cannot be found out."""
        if namespace not in self._claim_owners:
            try:
                claims = await self._api.list(Query(_CLAIMS, namespace or None, metadata_only=True))
                stateful_sets = await self._api.list(Query(_STATEFUL_SETS, namespace or None))
            except ApiError as error:
                if error.is_transient:
                    raise
                self._claim_owners[namespace] = None
            else:
                direct = _owners(claims)
                holders = [
                    s for s in stateful_sets if s["metadata"]["uid"] in direct or s["spec"].get("volumeClaimTemplates")
                ]
                self._claim_owners[namespace] = direct | _owners(holders)
        return self._claim_owners[namespace]

    async def _tenant_of(self, namespace: str) -> str:
        own = self.rules.release
        if releases := sorted(await self._records.in_namespace(namespace) - {own}):
            return f"release {releases[0]}"
        for claim in await self._api.list(Query(_CLAIMS, namespace, KEPT_FROM, metadata_only=True)):
            if (module := labels_of(claim)[KEPT_FROM]) != own.name:
                return f"module {module}"
        return await self._release_with(lambda ref: ref.namespace == namespace)

    async def _release_with(self, matches: Callable[[Ref], bool]) -> str:
        """Another release of ours that lists such an object, or nothing."""
        if self._others is None:
            histories, _ = await self._records.survey(())
            self._others = {
                key: [ref_of(object, key.namespace) for object in await self._objects_in(history[-1])]
                for key, history in histories.items()
                if key != self.rules.release and self._records.is_ours(history[-1])
            }
        return next((f"release {key}" for key, refs in sorted(self._others.items()) if any(map(matches, refs))), "")

    async def _objects_in(self, record: Record) -> list[Json]:
        try:
            return await self._records.objects(record)
        except RecordGone:  # its module is being removed beside this one
            return []


def _is(listed: Ref, cluster_wide: Ref) -> bool:
    return listed._replace(namespace="").identity == cluster_wide.identity


def _owners(objects: Sequence[Json]) -> set[str]:
    return {owner["uid"] for object in objects for owner in object["metadata"].get("ownerReferences") or ()}
