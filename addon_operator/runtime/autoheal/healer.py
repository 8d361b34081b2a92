"""Auto-heal: notices by watch that a release has lost an object, has drifted, or is no longer deployed."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from addon_operator import logs
from addon_operator.helm.release.attempt import Deployed
from addon_operator.helm.render.manifests import Ref, ref_of
from addon_operator.kube.api import ApiError, Query, Resource, UnknownKind
from addon_operator.kube.mirror import Key, Mirror
from addon_operator.kube.watches import POLL_SECONDS
from addon_operator.runtime.autoheal.drift import Drift, Suspect
from addon_operator.runtime.autoheal.watches import ObjectWatches
from addon_operator.runtime.background import wait_and_clear
from addon_operator.runtime.converge.steps import ModuleState
from addon_operator.runtime.services import Services

FOREIGN_HELM_SECONDS = 15  # how long somebody else's helm may work on the release undisturbed
_QUICK_HEALS, _LONGEST_PAUSE, _CALM_SECONDS = 5, 300, 120

log = logs.logger("auto-heal")


class _WatchedObject(NamedTuple):
    """Where one object is watched."""

    resource: Resource
    key: Key
    mirror: Mirror


class Healer:
    """A watch only raises suspicion. It is checked against the API server, under the lock of the module's lane."""

    def __init__(
        self,
        state: ModuleState,
        services: Services,
        object_watches: ObjectWatches,
        lock: asyncio.Lock,
        heal: Callable[[], None],
    ) -> None:
        self.deployed: Deployed | None = None
        self.drift = Drift(state, services)
        self._state, self._services, self._object_watches, self._lock, self._heal = (
            state,
            services,
            object_watches,
            lock,
            heal,
        )
        self._objects: dict[Ref, _WatchedObject | None] = {}  # None if the cluster has no such kind
        self._records: Mirror | None = None
        self._joined: dict[Query, set[Key]] = {}
        self._alerted = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._interrupted: tuple[str, float] = "", 0.0  # a record that is being worked on, and since when

    async def follow(self, deployed: Deployed) -> None:
        known, self._task = self.deployed, self._task or self._services.background.keep("Auto-heal", self._guard)
        if known and known.record.uid == deployed.record.uid and all(self._objects.values()):
            self.deployed = deployed
            return
        resources = {kind: await self._resource(*kind) for kind in {ref[:2] for ref in deployed.refs}}
        labels = ",".join(f"{key}={value}" for key, value in self._services.settings.extra_labels)
        record = deployed.record
        records = self._services.releases.records.query(record.namespace, "")
        wanted: dict[Query, set[Key]] = {records: {*_record_keys(deployed)}}
        places: dict[Ref, tuple[Query, Key]] = {}
        for ref in deployed.refs:
            if resource := resources[ref[:2]]:
                namespace = ref.namespace if resource.namespaced else None
                query = Query(resource, namespace, labels, metadata_only=not deployed.objects)
                places[ref] = query, (namespace or "", ref.name)
                wanted.setdefault(query, set()).add(places[ref][1])
        mirrors = self._watch(wanted)
        self._objects = dict.fromkeys(deployed.refs)
        self._objects |= {
            ref: _WatchedObject(query.resource, key, mirrors[query]) for ref, (query, key) in places.items()
        }
        self.deployed, self._records = deployed, mirrors[records]
        self.drift.forget()

    def look_again(self) -> None:
        self._alerted.set()

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._watch({})
        self.deployed, self._task, self._objects = None, None, {}
        self.drift.forget()

    def _watch(self, wanted: dict[Query, set[Key]]) -> dict[Query, Mirror]:
        """Joins before it leaves, so that a watch that is still needed goes on."""
        mirrors = {query: self._object_watches.join(query, keys, self.look_again) for query, keys in wanted.items()}
        for query, keys in self._joined.items():
            self._object_watches.leave(query, keys - wanted.get(query, set()), self.look_again)
        self._joined = wanted
        return mirrors

    async def _resource(self, api_version: str, kind: str) -> Resource | None:
        try:
            return await self._services.api.resource(kind, api_version)
        except UnknownKind:
            return None

    async def absent(self) -> list[Ref]:
        """An object that has lost the operator's labels counts as absent."""
        for watched in self._objects.values():
            if watched:
                await watched.mirror.answered()
        return [ref for ref in self._unseen() if not await self._exists(ref)]

    def _unseen(self) -> list[Ref]:
        return [
            ref for ref, watched in self._objects.items() if not (watched and watched.key in watched.mirror.objects)
        ]

    async def _exists(self, ref: Ref) -> bool:
        if not (watched := self._objects[ref]):
            return False
        try:
            live = await self._services.healing_api.get(watched.resource, ref.namespace, ref.name)
        except ApiError as error:
            if error.status not in (403, 405):
                raise
            return True  # there is no telling, and upgrading for ever would not help
        labels = dict(self._services.settings.extra_labels)
        return live is not None and labels.items() <= live["metadata"].get("labels", {}).items()

    async def _guard(self) -> None:
        """What keeps being deleted or changed, such as a Job with a time to live, is mended ever more slowly."""
        loop, streak, calm_at = asyncio.get_running_loop(), 0, 0.0
        recheck: float | None = 0
        while True:
            await wait_and_clear(self._alerted, recheck)
            mended = False
            if self._suspicious():
                async with self._lock:
                    with logs.fields({"module": self._state.name}):
                        mended = self._suspicious() and await self._inspect()
            recheck = None
            if self._interrupted[0]:
                recheck = FOREIGN_HELM_SECONDS
            elif not all(self._mirrors_work()):
                recheck = POLL_SECONDS
            if mended:
                streak = streak + 1 if loop.time() < calm_at else 1
                pause = min(2 ** min(streak - _QUICK_HEALS, 10), _LONGEST_PAUSE) if streak >= _QUICK_HEALS else 0
                calm_at = loop.time() + pause + max(_CALM_SECONDS if pause else 10, pause)
                if pause:
                    log.warn(
                        f"The release keeps being changed, so auto-heal pauses for {pause}s", module=self._state.name
                    )
                await asyncio.sleep(pause)

    def _mirrors_work(self) -> list[bool]:
        mirrors = [self._records, *(watched and watched.mirror for watched in self._objects.values())]
        return [bool(mirror and mirror.complete) for mirror in mirrors] if self.deployed else []

    def _suspicious(self) -> bool:
        if not self.deployed or not self._state.enabled or (self._state.due is not None and not self._state.failures):
            return False
        return self._records_moved() or bool(self._unseen()) or bool(self._drifted())

    def _records_moved(self) -> bool:
        assert self.deployed and self._records
        current, following = _record_keys(self.deployed)
        return self._records.objects.get(current) != "deployed" or following in self._records.objects

    def _drifted(self) -> list[Suspect]:
        assert self.deployed
        suspects = []
        for wanted in self.deployed.objects:
            ref = ref_of(wanted, self.deployed.record.namespace)
            if (watched := self._objects.get(ref)) and (live := watched.mirror.objects.get(watched.key)):
                suspects += self.drift.suspect(ref, watched.resource, wanted, live)
        return suspects

    async def _inspect(self) -> bool:
        """Whether something had to be mended."""
        assert self.deployed
        place, metrics, name = self.deployed.record.place, self._services.metrics, self._state.name
        absent = await self.absent()
        history = await self._services.releases.records.history(place)
        latest = history[-1] if history else None
        is_deployed = latest is not None and latest.status == "deployed"
        if self._is_being_worked_on(latest.uid if latest and latest.interrupted else ""):
            return False
        if not is_deployed and not self._state.failures:
            metrics.count("modules_helm_release_redeployed_total", name)
            log.warn(f"Release {place} is {latest.status if latest else 'gone'}; running the module")
        elif absent and is_deployed:
            for ref in absent:
                metrics.count("modules_absent_resources_total", name, str(ref))
            log.warn(f"{', '.join(map(str, absent))} is absent; running the module")
        else:
            still_ours = latest is not None and self.deployed is not None and latest.uid == self.deployed.record.uid
            return still_ours and await self.drift.handle(self._drifted())
        self._heal()
        return True

    def _is_being_worked_on(self, uid: str) -> bool:
        now = asyncio.get_running_loop().time()
        if uid != self._interrupted[0]:
            self._interrupted = uid, now
        return bool(uid) and now < self._interrupted[1] + FOREIGN_HELM_SECONDS


def _record_keys(deployed: Deployed) -> tuple[Key, Key]:
    """Of the deployed revision, and of the one that would follow it."""
    record = deployed.record
    following = f"{record.object_name.rpartition('.v')[0]}.v{record.revision + 1}"
    return (record.namespace, record.object_name), (record.namespace, following)
