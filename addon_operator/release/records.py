"""Helm's release records, read straight from the cluster, and the labels that the operator keeps on them."""

import asyncio
import copy
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from addon_operator.chart import manifests
from addon_operator.chart.inputs import ReleaseKey
from addon_operator.chart.manifests import Manifest
from addon_operator.chart.renderer import off_loop
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api, ApiError, Query
from addon_operator.kube.discovery import CONFIG_MAPS, SECRETS
from addon_operator.release.contents import Contents, decode, encode
from addon_operator.settings import Settings

# Stored in users' clusters: these names and their meanings must outlive every release of the operator.
OWNER_NAMESPACE = "addon-operator.io/operator-namespace"
OWNER_CONFIG_MAP = "addon-operator.io/operator-config-map"
MODULE = "addon-operator.io/module"  # if `release.name` gives the release another name
EXCLUSIVE_GROUP = "addon-operator.io/exclusive-group"
TAKEN_OVER = "addon-operator.io/taken-over"
CONFIRM_DISABLING = "addon-operator.io/confirm-disabling"
DELETE_DATA = "addon-operator.io/delete-data"
MAINTENANCE = "maintenance.deckhouse.io/no-resource-reconciliation"  # on the objects too
DIGEST = "addon-operator.io/digest"  # of the inputs
NAMED = "addon-operator.io/named-inputs"  # the digest of those that the chart names
RENDERED = "addon-operator.io/rendered"  # the checksum of the objects that they rendered
HOOKS = "addon-operator.io/rendered-hooks"  # and that of Helm's hooks
UNCHECKED = "addon-operator.io/unchecked"  # its objects have not been looked at since helm ended
UNPROVEN = "addon-operator.io/unproven"  # it has not been ready or passed its tests yet, or was rolled back by hand
REJECTED = "addon-operator.io/rejected"  # the digest that was rolled back
REVISION = "addon-operator.io/revision"  # Helm copies labels to later revisions; those from DIGEST on hold for this one
REJECTED_BECAUSE = "addon-operator.io/rejected-because"  # an annotation
GO_CHECKSUM = "moduleChecksum"
LEGACY_CHECKSUM = "_addonOperatorModuleChecksum"

_LONGEST_CAUSE = 4_000


@dataclass(frozen=True)
class Record:
    """One revision of a release."""

    namespace: str
    object_name: str
    uid: str
    labels: Mapping[str, str]
    rejected_because: str = ""
    created: str = ""  # by the API server's clock
    version: str = ""  # the object's resourceVersion
    has_legacy_checksum: bool = False

    @classmethod
    def of(cls, object: Json) -> "Record":
        metadata = object["metadata"]
        cause = metadata.get("annotations", {}).get(REJECTED_BECAUSE, "")
        names = metadata["namespace"], metadata["name"], metadata["uid"]
        return cls(*names, metadata["labels"], cause, metadata["creationTimestamp"], metadata["resourceVersion"])

    @property
    def release(self) -> ReleaseKey:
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
        self.api = api
        self._resource = SECRETS if settings.helm_driver == "secret" else CONFIG_MAPS
        self._remembers = False
        self._last_read: tuple[Record, Contents] | None = None

    def remembering(self) -> "Records":
        """For one piece of work, whose steps read the same record in turn. It keeps the last one, of any size."""
        records = copy.copy(self)
        records._remembers = True
        return records

    def query(self, namespace: str | None, labels: str) -> Query:
        return Query(self._resource, namespace, f"owner=helm,{labels}".rstrip(","), metadata_only=True)

    def is_ours(self, record: Record) -> bool:
        return record.owner == self.owner if record.owner else record.from_go and record.namespace == self.owner[0]

    async def history(self, release: ReleaseKey) -> list[Record]:
        """Oldest first."""
        found = await self.api.list(self.query(release.namespace, f"name={release.name}"))
        return (await self._histories(found)).get(release, [])

    async def likely_history(self, release: ReleaseKey, known: Sequence[Record], *, upgraded: bool) -> list[Record]:
        """The same as `history`, from two reads if they find it as `known`, or one revision further if `upgraded`.

        A listing makes the API server go through every Secret of the namespace, so its cost grows with the modules.
        """
        if known and (known[-1].status != "deployed" or not known[-1].owner):
            return await self.history(release)
        revision = known[-1].revision if known else 0
        last, following = await asyncio.gather(self.record(release, revision), self.record(release, revision + 1))
        found = [*known[:-1], *filter(None, (last, following))]
        is_same = not known or (last is not None and last.uid == known[-1].uid)
        if not is_same or bool(following) != upgraded or (found and found[-1].status != "deployed"):
            return await self.history(release)
        return found

    async def record(self, release: ReleaseKey, revision: int) -> Record | None:
        path = self._resource.path(release.namespace, f"sh.helm.release.v1.{release.name}.v{revision}")
        try:
            accept = self.query(release.namespace, "").accept()
            return Record.of(await self.api.request("GET", path, accept=accept)) if revision else None
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def survey(self, namespaces: Collection[str]) -> tuple[dict[ReleaseKey, list[Record]], ApiError | None]:
        """The history of each release in our own namespace, and of ours elsewhere.

        If not all namespaces may be listed, the named ones are, and the refusal is returned too.
        """
        labels, refusal = f"{OWNER_NAMESPACE}={self.owner[0]},{OWNER_CONFIG_MAP}={self.owner[1]}", None
        found = await self.api.list(self.query(self.owner[0], ""))
        for namespace in (None, *sorted({*namespaces} - {self.owner[0]})):
            try:
                found += await self.api.list(self.query(namespace, labels))
            except ApiError as error:
                if error.status != 403:
                    raise
                refusal = refusal or error
            if not refusal:
                break
        return await self._histories(found), refusal

    async def in_namespace(self, namespace: str) -> set[ReleaseKey]:
        """Everybody's releases."""
        return {Record.of(found).release for found in await self.api.list(self.query(namespace, ""))}

    async def _histories(self, found: Sequence[Json]) -> dict[ReleaseKey, list[Record]]:
        histories: dict[ReleaseKey, list[Record]] = {}
        for record in sorted({r.uid: r for r in map(Record.of, found)}.values(), key=lambda record: record.revision):
            histories.setdefault(record.release, []).append(record)
        for history in histories.values():
            history[-1] = await self._identified(history[-1])
        return histories

    async def _identified(self, record: Record) -> Record:
        """Old releases of the Go operator have no label, only a value."""
        if record.owner or record.from_go:
            return record
        try:
            values = (await self.contents(record)).values
        except _Unreadable:
            return record
        return replace(record, has_legacy_checksum=LEGACY_CHECKSUM in values)

    async def whole(self, record: Record) -> Json:
        """All that Helm has stored of a revision, with the chart's files."""
        return (await self._release(record))[1]

    async def contents(self, record: Record) -> Contents:
        if self._last_read and self._last_read[0] == record:
            return self._last_read[1]
        contents = Contents.of(await self.whole(record))
        if self._remembers:
            self._last_read = record, contents
        return contents

    async def manifest(self, record: Record) -> Manifest:
        return await (await self.contents(record)).manifest()

    async def objects(self, record: Record) -> list[Json]:
        return (await self.manifest(record)).objects

    async def label(self, record: Record, labels: Mapping[str, str], rejected_because: str = "") -> Record:
        if all(record.labels.get(key, "") == value for key, value in labels.items()):
            return record
        annotations = {REJECTED_BECAUSE: rejected_because[:_LONGEST_CAUSE] or None}
        patch = {"metadata": {"uid": record.uid, "labels": dict(labels), "annotations": annotations}}
        return Record.of(await self.api.patch(self._resource, record.namespace, record.object_name, patch))

    async def delete(self, record: Record) -> None:
        await self.api.delete(self._resource, record.namespace, record.object_name, preconditions={"uid": record.uid})

    async def rewrite(self, record: Record, objects: Sequence[Json]) -> Record:
        """Change the stored manifest, which is what an uninstall and the next upgrade go by."""
        text = await off_loop(len(objects) * 2000, lambda: manifests.joined(objects))
        return await self._edit(record, lambda release: release | {"manifest": text}, {})

    async def mark_failed(self, record: Record) -> Record:
        """Helm refuses to go on from a revision that is still marked as being worked on."""
        outcome = {"status": "failed", "description": f"Interrupted while {record.status}"}
        return await self._edit(record, lambda r: r | {"info": r["info"] | outcome}, {"status": "failed"})

    async def _edit(self, record: Record, edit: Callable[[Json], Json], labels: Mapping[str, str]) -> Record:
        stored, release = await self._release(record)
        size, in_secret = len(stored["data"]["release"]) * 4, self._resource is SECRETS
        stored["data"]["release"] = await off_loop(size, lambda: encode(edit(release), in_secret=in_secret))
        stored["metadata"]["labels"] |= labels
        edited = Record.of(await self.api.replace(self._resource, stored))
        return replace(edited, has_legacy_checksum=record.has_legacy_checksum)

    async def _release(self, record: Record) -> tuple[Json, Json]:
        stored = await self.api.get(self._resource, record.namespace, record.object_name)
        try:
            text = stored["data"]["release"]
            return stored, await off_loop(len(text) * 4, lambda: decode(text, in_secret=self._resource is SECRETS))
        except Exception as error:
            failure, cause = (RecordGone, "it is gone") if stored is None else (_Unreadable, repr(error))
            raise failure(f"cannot read the release record {record.namespace}/{record.object_name}: {cause}") from None


class _Unreadable(OperatorError):
    pass


class RecordGone(_Unreadable):
    pass
