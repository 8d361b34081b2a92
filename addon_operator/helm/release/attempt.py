"""One attempt at a release: its inputs, and what is known so far of its records and its manifest."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol

from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.helm.release import records as labels
from addon_operator.helm.release.records import Record, Records
from addon_operator.helm.render import manifests
from addon_operator.helm.render.inputs import Inputs
from addon_operator.helm.render.manifests import KEEP, MAINTENANCE, Manifest, Ref, ref_of
from addon_operator.helm.render.renderer import Renderer
from addon_operator.kube.api import Api
from addon_operator.kube.discovery import NAMESPACES, Served


@dataclass(frozen=True)
class Deployed:
    """A revision that is in the cluster. `objects` are kept only where drift is watched."""

    record: Record
    refs: tuple[Ref, ...]
    checksum: str
    objects: tuple[Json, ...]


class Caller(Protocol):
    """What the running module lends to a release."""

    deployed: Deployed | None  # set as soon as it is known, so that it is there after a failure too
    superseded: asyncio.Event

    async def any_absent(self, deployed: Deployed) -> bool: ...
    def timed(self, operation: str) -> AbstractContextManager[None]: ...
    def waiting_for(self, what: str) -> None: ...
    def deadline(self, record: Record, timeout: float) -> float: ...


@dataclass
class Attempt:
    api: Api
    renderer: Renderer
    records: Records
    inputs: Inputs
    served: Served
    history: list[Record]  # oldest first
    caller: Caller
    plain: Manifest | None = None  # the render without a post-renderer, once there is one

    def __post_init__(self) -> None:
        self.helm, self.place, self.definition = self.renderer.helm, self.inputs.place, self.inputs.module.definition
        self.digest = self.inputs.digest(self.served)
        self._from_go = bool(self.history) and self.history[-1].from_go

    async def read(self) -> Deployed:
        """What the last revision holds. It never changes, so it is read once."""
        record, known = self.history[-1], self.caller.deployed
        watched = self.definition.drift != "ignore"
        if known and known.record.uid == record.uid and (known.objects or not watched):
            self.caller.deployed = replace(known, record=record)
        else:
            objects, own_namespace = await self.records.objects(record), self.records.owner[0]
            if manifests.exposes(objects, own_namespace):  # an upgrade that drops it goes by the live object
                await self.api.patch(NAMESPACES, None, own_namespace, {"metadata": {"annotations": KEEP}})
            refs = tuple(ref for object in objects if (ref := ref_of(object, self.place.namespace)).name)
            self.caller.deployed = Deployed(record, refs, manifests.checksum(objects), (*objects,) if watched else ())
        return self.caller.deployed

    async def render(self) -> Manifest:
        if self.plain is None:
            with self.caller.timed("template"):
                self.plain = await self.renderer.render(self.inputs, self.served)
        return self.plain

    def labels(self, revision: int, rendered: str, unproven: bool) -> dict[str, str]:
        return {
            labels.OWNER_NAMESPACE: self.records.owner[0],
            labels.OWNER_CONFIG_MAP: self.records.owner[1],
            labels.TAKEN_OVER: "true" if self._from_go else "",
            labels.CONFIRM_DISABLING: "true" if self.definition.confirm_disabling else "",
            labels.REVISION: str(revision),
            labels.DIGEST: self.digest,
            labels.RENDERED: rendered,
            labels.UNPROVEN: "true" if unproven else "",
            labels.REJECTED: "",
            MAINTENANCE: "true" if self.inputs.maintenance else "false",
        }

    async def label(self, changes: Mapping[str, str], rejected_because: str = "") -> None:
        self.history[-1] = await self.records.label(self.history[-1], changes, rejected_because)
        await self.read()

    async def confirm(self, revision: int) -> None:
        """Helm exits 0 even if it could not write the outcome, so the record decides."""
        if self.helm.prunes(len(self.history)):
            self.history = await self.records.history(self.place)
        else:
            self.history = await self.records.likely_history(self.place, just_upgraded=True)
        if not self.history or self.history[-1].status != "deployed" or self.history[-1].revision < revision:
            status = self.history[-1].status if self.history else "missing"
            raise OperatorError(f"helm ended, but the record of release {self.place} is {status}")
