"""Which releases are ours, and which module each belongs to."""

from collections.abc import Callable, Collection, Mapping, Sequence

from addon_operator import logs
from addon_operator.config.saved import Saved
from addon_operator.helm.release.ownership import Assignment, assign, gone_modules
from addon_operator.helm.release.records import TAKEN_OVER, Record, Records
from addon_operator.helm.release.state import Release
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.kube.mirror import Mirror
from addon_operator.kube.watches import Watches
from addon_operator.modules.catalog import Catalog, Module

log = logs.logger("releases")


class Inventory:
    def __init__(self, records: Records, watches: Watches, changed: Callable[[], None]) -> None:
        self._records, self._watches, self._changed = records, watches, changed
        self._releases: dict[ReleaseKey, Release] = {}
        self._assigned: Mapping[str, Assignment] = {}
        self._mirrors: dict[str, Mirror] = {}  # of the records in each namespace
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

    def revision_of(self, module: str, *, frozen: bool) -> int | None:
        """The one that Helm has. Plain `helm` can make it at any time, so it comes from a watch."""
        if not (releases := self.releases_of(module)):
            return None
        key, read = releases[-1].key, releases[-1].history[-1]
        if key.namespace not in self._mirrors:
            query = self._records.query(key.namespace, "")
            self._mirrors[key.namespace] = Mirror(self._watches, query, lambda _: self._changed(), Record.of)
        mirror, revision = self._mirrors[key.namespace], read.revision
        if frozen and mirror.complete:
            return max((record.revision for record in mirror.objects.values() if record.release == key), default=None)
        while (key.namespace, f"sh.helm.release.v1.{key.name}.v{revision + 1}") in mirror.objects:
            revision += 1
        return revision
