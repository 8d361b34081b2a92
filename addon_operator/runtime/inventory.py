"""Which releases are ours, and which module each belongs to."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from addon_operator import logs
from addon_operator.config.saved import Saved
from addon_operator.helm.release.ownership import Assignment, assign, gone_modules
from addon_operator.helm.release.records import TAKEN_OVER, Record, Records
from addon_operator.helm.release.state import Release
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.kube.mirror import Key, Mirror
from addon_operator.kube.watches import Watches
from addon_operator.modules.catalog import Catalog, Module

log = logs.logger("releases")


class Inventory:
    def __init__(self, records: Records, watches: Watches, changed: Callable[[], None]) -> None:
        self._records, self._watches, self._changed = records, watches, changed
        self._releases: dict[ReleaseKey, Release] = {}
        self._assigned: Mapping[str, Assignment] = {}
        self._mirrors: dict[str, Mirror] = {}  # of the records in each namespace
        self._watched: dict[ReleaseKey, dict[str, Record]] = {}  # the same records, by release and name
        self.listeners: dict[ReleaseKey, Callable[[], None]] = {}  # each is told when its release's records change
        self._surveyed = False

    @property
    def has_releases(self) -> bool:
        return any(release.is_ours for release in self._releases.values())

    async def survey(self, catalog: Catalog) -> None:
        """Adds the releases that are new to it. The others' modules may be at work on them, and know better."""
        own = self._records.owner[0]
        histories, refusal = await self._records.survey({m.definition.namespace or own for m in catalog.modules})
        if refusal and not self._surveyed:
            log.warn("Releases are looked for only in the modules' own namespaces", error=str(refusal))
        self._surveyed = True
        unreleased: dict[ReleaseKey, list[Record]] = {ReleaseKey(own, m.release_name): [] for m in catalog.modules}
        for key, history in (unreleased | histories).items():
            self._releases.setdefault(key, Release(self._records, key, history))

    def gone_from(self, catalog: Catalog, known: Collection[str], saved: Mapping[str, Saved]) -> list[Module]:
        """Stand-ins for the modules that are not in the catalog, and have run or have a release."""
        keys = {name: state.key for name, state in saved.items() if state.has_started}
        return gone_modules(catalog.modules, self._ours(), dict.fromkeys(known, "") | keys, self._records.owner[0])

    def take(self, modules: Sequence[Module]) -> None:
        self._assigned = assign(modules, self._ours(), self._records.owner[0])
        for module in modules:
            if (key := self._assigned[module.name].key) != (wanted := self._assigned[module.name].wanted):
                stays = f"Release {key} stays where the Go operator made it, and not at {wanted}"
                log.warn(f"{stays}; to move it, remove its label {TAKEN_OVER} and restart", module=module.name)

    def _ours(self) -> dict[ReleaseKey, Release]:
        return {key: release for key, release in self._releases.items() if release.is_ours}

    def release_of(self, module: str) -> Release:
        """Where the module's release belongs. It may not exist yet, or be someone else's."""
        key = self._assigned[module].key
        return self._releases.setdefault(key, Release(self._records, key))

    def former_releases(self, module: str) -> list[Release]:
        """Those in other namespaces or under other names, which have yet to be uninstalled."""
        return [release for key in self._assigned[module].former if (release := self._releases[key]).is_ours]

    def releases_of(self, module: str) -> list[Release]:
        """All that exist and are ours."""
        return [release for release in (*self.former_releases(module), self.release_of(module)) if release.is_ours]

    def watched_history(self, key: ReleaseKey) -> list[Record]:
        """Oldest first. Plain `helm` can make a revision at any time, so they come from a watch."""
        if key.namespace not in self._mirrors:
            query, observe = self._records.query(key.namespace, ""), partial(self._observe, key.namespace)
            self._mirrors[key.namespace] = Mirror(self._watches, query, observe, Record.of)
        if not self._mirrors[key.namespace].complete:
            return self._releases[key].history
        return sorted(self._watched.get(key, {}).values(), key=lambda record: record.revision)

    def _observe(self, namespace: str, changed: Key | None) -> None:
        records = self._mirrors[namespace].objects
        if changed is None:
            self._watched = {key: found for key, found in self._watched.items() if key.namespace != namespace}
            touched = {key for key in self.listeners if key.namespace == namespace}
        else:
            touched = {ReleaseKey(namespace, changed[1].removeprefix("sh.helm.release.v1.").rpartition(".v")[0])}
            for key in touched & self._watched.keys():
                self._watched[key].pop(changed[1], None)
                if not self._watched[key]:
                    del self._watched[key]
        for record in records.values() if changed is None else filter(None, [records.get(changed)]):
            self._watched.setdefault(record.release, {})[record.object_name] = record
        for key in touched & self.listeners.keys():
            self.listeners[key]()
        self._changed()

    def latest_of(self, module: str, *, frozen: bool) -> Record | None:
        """The revision that Helm has. A module that is at work may know of one sooner than the watch."""
        if not (releases := self.releases_of(module)):
            return None
        known = [*self.watched_history(releases[-1].key)[-1:], *([] if frozen else releases[-1].history[-1:])]
        return max(known, key=lambda record: record.revision, default=None)
