"""Helm's release records, read straight from the cluster, and the labels that the operator keeps on them."""

import asyncio
import base64
import gzip
import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.helm.render import manifests
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.helm.render.renderer import off_loop
from addon_operator.kube.api import Api, ApiError, Query
from addon_operator.kube.discovery import CONFIG_MAPS, SECRETS
from addon_operator.settings import Settings

# Stored in users' clusters: these names and their meanings must outlive every release of the operator.
OWNER_NAMESPACE = "addon-operator.io/operator-namespace"
OWNER_CONFIG_MAP = "addon-operator.io/operator-config-map"
TAKEN_OVER = "addon-operator.io/taken-over"
CONFIRM_DISABLING = "addon-operator.io/confirm-disabling"
DIGEST = "addon-operator.io/digest"  # of the inputs
RENDERED = "addon-operator.io/rendered"  # the checksum of what they rendered
UNPROVEN = "addon-operator.io/unproven"  # its workloads have not been ready yet
REJECTED = "addon-operator.io/rejected"  # the digest that was rolled back
REVISION = "addon-operator.io/revision"  # Helm copies labels to later revisions; the four above hold for this one only
REJECTED_BECAUSE = "addon-operator.io/rejected-because"  # an annotation
GO_CHECKSUM = "moduleChecksum"
LEGACY_CHECKSUM = "_addonOperatorModuleChecksum"

_LONGEST_CAUSE = 4_000
_FRESH_SECONDS = 5  # auto-heal catches what changes so soon after a survey


@dataclass(frozen=True)
class Record:
    """One revision of a release."""

    namespace: str
    object_name: str
    uid: str
    labels: Mapping[str, str]
    rejected_because: str = ""
    created: str = ""  # by the API server's clock
    has_legacy_checksum: bool = False

    @classmethod
    def of(cls, object: Json) -> "Record":
        metadata = object["metadata"]
        cause = metadata.get("annotations", {}).get(REJECTED_BECAUSE, "")
        names = metadata["namespace"], metadata["name"], metadata["uid"]
        return cls(*names, metadata["labels"], cause, metadata["creationTimestamp"])

    @property
    def place(self) -> ReleaseKey:
        return ReleaseKey(self.namespace, self.labels.get("name", ""))

    @property
    def revision(self) -> int:
        version = self.labels.get("version", "")
        return int(version) if version.isdecimal() else 0

    @property
    def status(self) -> str:
        return self.labels.get("status", "unknown")

    @property
    def interrupted(self) -> bool:
        """Unless a helm is at work on it right now."""
        return self.status.startswith("pending") or self.status in ("uninstalling", "unknown")

    @property
    def owner(self) -> tuple[str, str] | None:
        found = self.labels.get(OWNER_NAMESPACE, ""), self.labels.get(OWNER_CONFIG_MAP, "")
        return found if any(found) else None

    @property
    def from_go(self) -> bool:
        """The Go operator made it, whether or not we have adopted it since."""
        if self.owner:
            return self.labels.get(TAKEN_OVER) == "true"
        return GO_CHECKSUM in self.labels or self.has_legacy_checksum

    def note(self, label: str) -> str:
        return self.labels.get(label, "") if self.labels.get(REVISION) == str(self.revision) else ""


def owner_of(settings: Settings) -> tuple[str, str]:
    name = settings.config_map
    return settings.namespace, name if len(name) <= 63 else hashlib.sha256(name.encode()).hexdigest()[:40]


class Records:
    def __init__(self, api: Api, settings: Settings) -> None:
        self.owner = owner_of(settings)
        self._api = api
        self._resource = SECRETS if settings.helm_driver == "secret" else CONFIG_MAPS
        self._seen: dict[ReleaseKey, list[Record]] = {}
        self._surveyed_at = 0.0  # since then, our own namespace had no release that is not in `_seen`
        self._just_surveyed: set[ReleaseKey] = set()  # and not asked for since

    def query(self, namespace: str | None, labels: str) -> Query:
        return Query(self._resource, namespace, f"owner=helm,{labels}".rstrip(","), metadata_only=True)

    def is_ours(self, record: Record) -> bool:
        return record.owner == self.owner if record.owner else record.from_go and record.namespace == self.owner[0]

    async def history(self, place: ReleaseKey) -> list[Record]:
        """Oldest first."""
        self._just_surveyed.discard(place)
        found = await self._api.list(self.query(place.namespace, f"name={place.name}"))
        history = sorted(map(Record.of, found), key=lambda record: record.revision)
        self._seen[place] = [*history[:-1], await self._identified(history[-1])] if history else []
        return list(self._seen[place])

    async def likely_history(self, place: ReleaseKey, *, just_upgraded: bool = False) -> list[Record]:
        """The same as `history`, from two reads if they show nothing unexpected.

        A listing makes the API server go through every Secret of the namespace, so its cost grows with the modules.
        """
        seen = self._seen.get(place, [] if self._surveyed_at and place.namespace == self.owner[0] else None)
        if seen is None or (seen and (seen[-1].status != "deployed" or not seen[-1].owner)):
            return await self.history(place)
        if place in self._just_surveyed and time.monotonic() < self._surveyed_at + _FRESH_SECONDS:
            self._just_surveyed.remove(place)
            return list(seen)
        revision = seen[-1].revision if seen else 0
        last, following = await asyncio.gather(self._record(place, revision), self._record(place, revision + 1))
        found = [*seen[:-1], *filter(None, (last, following))]
        is_same = not seen or (last is not None and last.uid == seen[-1].uid)
        if not is_same or bool(following) != just_upgraded or (found and found[-1].status != "deployed"):
            return await self.history(place)
        self._seen[place] = found
        return list(found)

    async def _record(self, place: ReleaseKey, revision: int) -> Record | None:
        path = self._resource.path(place.namespace, f"sh.helm.release.v1.{place.name}.v{revision}")
        try:
            accept = self.query(place.namespace, "").accept()
            return Record.of(await self._api.request("GET", path, accept=accept)) if revision else None
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def survey(self, namespaces: set[str]) -> tuple[dict[ReleaseKey, Record], ApiError | None]:
        """The last revision of each release that is ours. If not all namespaces may be listed, also why."""
        labels, refusal = f"{OWNER_NAMESPACE}={self.owner[0]},{OWNER_CONFIG_MAP}={self.owner[1]}", None
        found = await self._api.list(self.query(self.owner[0], ""))
        self._seen, self._surveyed_at = {}, time.monotonic()
        for record in sorted(map(Record.of, found), key=lambda record: record.revision):
            self._seen.setdefault(record.place, []).append(record)
        self._just_surveyed = {*self._seen}
        for namespace in (None, *sorted(namespaces - {self.owner[0]})):
            try:
                found += await self._api.list(self.query(namespace, labels))
            except ApiError as error:
                if error.status != 403:
                    raise
                refusal = refusal or error
            if not refusal:
                break
        latest = {record.place: record for record in sorted(map(Record.of, found), key=lambda r: r.revision)}
        identified = [await self._identified(record) for record in latest.values()]
        return {record.place: record for record in identified if self.is_ours(record)}, refusal

    async def _identified(self, record: Record) -> Record:
        """Old releases of the Go operator have no label, only a value."""
        if record.owner or record.from_go:
            return record
        try:
            values = (await self._release(record))[1].get("config") or {}
        except _Unreadable:
            return record
        return replace(record, has_legacy_checksum=LEGACY_CHECKSUM in values)

    async def objects(self, record: Record) -> list[Json]:
        manifest = (await self._release(record))[1].get("manifest") or ""
        return await off_loop(len(manifest), lambda: manifests.objects_in(manifest))

    async def label(self, record: Record, labels: Mapping[str, str], rejected_because: str = "") -> Record:
        if all(record.labels.get(key, "") == value for key, value in labels.items()):
            return record
        annotations = {REJECTED_BECAUSE: rejected_because[:_LONGEST_CAUSE] or None}
        patch = {"metadata": {"uid": record.uid, "labels": dict(labels), "annotations": annotations}}
        return Record.of(await self._api.patch(self._resource, record.namespace, record.object_name, patch))

    async def delete(self, record: Record) -> None:
        await self._api.delete(self._resource, record.namespace, record.object_name, preconditions={"uid": record.uid})

    async def rewrite(self, record: Record, objects: Sequence[Json]) -> None:
        """Change the stored manifest, which is what an uninstall and the next upgrade go by."""
        stored, release = await self._release(record)
        release["manifest"] = manifests.joined(objects)
        text = base64.b64encode(gzip.compress(jsonio.dumps(release)))
        stored["data"]["release"] = (base64.b64encode(text) if self._resource is SECRETS else text).decode()
        await self._api.replace(self._resource, stored)

    async def _release(self, record: Record) -> tuple[Json, Json]:
        stored = await self._api.get(self._resource, record.namespace, record.object_name)

        def decode() -> Json:
            data = base64.b64decode(stored["data"]["release"])
            data = base64.b64decode(data) if self._resource is SECRETS else data
            return jsonio.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)

        try:
            return stored, await off_loop(len(stored["data"]["release"]) * 4, decode)
        except Exception as error:
            cause = "it is gone" if stored is None else repr(error)
            raise _Unreadable(
                f"cannot read the release record {record.namespace}/{record.object_name}: {cause}"
            ) from None


class _Unreadable(OperatorError):
    pass
