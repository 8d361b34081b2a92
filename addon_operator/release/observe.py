"""Gathers from the cluster the facts that a change is worked out from. Nothing here writes."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from addon_operator.chart.inputs import ReleaseKey
from addon_operator.chart.manifests import Identity, Ref, labels_of, ref_of
from addon_operator.documents.jsonio import Json, same
from addon_operator.kube.api import Api, ApiError, Query, Resource
from addon_operator.kube.discovery import CLAIMS
from addon_operator.release.decision import unfinished_revisions
from addon_operator.release.facts import (
    CRD,
    KEPT_FROM,
    NAMESPACE,
    SECRET,
    Dependent,
    ObjectFacts,
    Owner,
    Rules,
    release_named_by,
)
from addon_operator.release.live import for_each, get_live, located, resource_of
from addon_operator.release.owner_chains import read_chains, uid_of
from addon_operator.release.records import Record, RecordGone, Records

CrdUser = Callable[[Json], Awaitable[str]]  # gives the enabled module that needs a CRD, or nothing
# Of these objects, those that a paused module other than the named one has, each with that module.
PausedOwners = Callable[[str, Sequence[Ref]], Awaitable[Mapping[Identity, str]]]


@dataclass(frozen=True)
class OtherModules:
    """What a change of one release needs to know of all modules."""

    crd_user: CrdUser
    paused_owners: PausedOwners
    kept: Callable[[], Sequence[tuple[str, Ref]]]  # the kept objects, each with the module that it is kept from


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

    def __init__(self, api: Api, records: Records, rules: Rules, modules: OtherModules) -> None:
        self._api, self._records, self._modules = api, records, modules
        left = [ref for module, ref in modules.kept() if module == rules.module and ref.identity[:2] != SECRET]
        self.rules = replace(rules, has_left_data=bool(left))
        self._owners: dict[ReleaseKey, Owner] = {rules.release: Owner.THIS_RELEASE}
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
        touched = [f.ref for f in found if f.owner is not Owner.THIS_RELEASE or not same(f.recorded, f.wanted)]
        paused = await self._modules.paused_owners(self.rules.module, touched)
        found = [replace(facts, paused_module=paused.get(facts.ref.identity, "")) for facts in found]
        leaving = also_leaving + sum(facts.wanted is None for facts in found)
        return await self.with_use(found, lambda facts: facts.wanted is None, leaving)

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

    async def with_use(
        self, objects: Sequence[ObjectFacts], may_go: Callable[[ObjectFacts], bool], leaving: int = 0
    ) -> list[ObjectFacts]:
        """Adds what would be lost with each live object that `may_go`. `leaving` is how many go at the same time."""
        going = {uid_of(f.live): await self._with_contents(f, leaving) for f in objects if f.live and may_go(f)}
        if not going:
            return list(objects)
        kept = [ref for _, ref in self._modules.kept()]
        chains = await read_chains(self._api, [facts.live for facts in going.values()], kept)
        known = dict(going)
        for live in (live for chain in chains.found for live in (chain.data, chain.link)):
            if uid_of(live) not in known:
                facts = await self._with_owner(ObjectFacts(ref_of(live, ""), live=live))
                known[uid_of(live)] = await self._with_contents(facts, 0)
        dependents: dict[str, list[Dependent]] = {uid: [] for uid in going}
        for chain in chains.found:
            dependents[chain.top].append(
                Dependent(known[uid_of(chain.data)], known[uid_of(chain.link)], chain.link_owner)
            )

        def completed(facts: ObjectFacts) -> ObjectFacts:
            if not facts.live or (uid := uid_of(facts.live)) not in going:
                return facts
            is_unknown = facts.ref.namespace in chains.unreadable
            return replace(going[uid], dependents=tuple(dependents[uid]), has_unknown_dependents=is_unknown)

        return [*map(completed, objects)]

    async def _with_contents(self, facts: ObjectFacts, leaving: int) -> ObjectFacts:
        """Adds who else uses a CRD or a Namespace, and the objects of a CRD."""
        if facts.kind == CRD:
            crd = facts.live if "spec" in facts.live else await get_live(self._api, facts.ref)
            if crd is None:
                return facts
            needed_by = await self._modules.crd_user(crd) or await self._release_with(lambda r: _is(r, facts.ref))
            return replace(facts, needed_by=needed_by, contents=await self._objects_of(crd, leaving + 1))
        if facts.kind == NAMESPACE and self.rules.delete_data:
            return replace(facts, needed_by=await self._tenant_of(facts.ref.name))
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

    async def _tenant_of(self, namespace: str) -> str:
        own = self.rules.release
        if releases := sorted(await self._records.in_namespace(namespace) - {own}):
            return f"release {releases[0]}"
        for claim in await self._api.list(Query(CLAIMS, namespace, KEPT_FROM, metadata_only=True)):
            if (module := labels_of(claim)[KEPT_FROM]) != self.rules.module:
                return f"module {module}"
        for module, kept in self._modules.kept():
            if kept.namespace == namespace and module != self.rules.module:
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
