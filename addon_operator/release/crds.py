"""A module's `crds/`, which the operator applies itself, as Helm never upgrades or removes them."""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import MappingProxyType

from addon_operator.chart.crd_files import Shipped
from addon_operator.chart.encrypted import encryption_of
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api, retry_on_conflict
from addon_operator.kube.conditions import condition_of, is_true
from addon_operator.kube.discovery import CRDS
from addon_operator.kube.transport import delays
from addon_operator.release.change import paused_refusal
from addon_operator.release.crd_changes import CREATED_BY, applied, migration_for, with_defaults
from addon_operator.release.crd_migration import migrate
from addon_operator.release.live import for_each
from addon_operator.settings import Settings

ESTABLISHED_SECONDS = 30


@contextmanager
def _blamed_on(item: Shipped) -> Iterator[None]:
    try:
        yield
    except OperatorError as error:
        raise OperatorError(f"{item.source}: {item.name}: {error}") from None


async def until_served(api: Api, crds: Sequence[Json]) -> None:
    """Waits until the objects of these live CRDs can be written."""
    await for_each(crds, partial(_until_established, api))
    await _until_discovered(api, crds)


async def _until_established(api: Api, live: Json) -> None:
    name, pauses = live["metadata"]["name"], delays(0.1, 1)
    deadline = asyncio.get_running_loop().time() + ESTABLISHED_SECONDS
    while True:
        if not live or "deletionTimestamp" in live["metadata"]:
            raise OperatorError(f"CRD {name} is being deleted")
        if is_true(live, "Established"):
            return
        names = condition_of(live, "NamesAccepted")
        if names.get("status") == "False" or asyncio.get_running_loop().time() > deadline:
            raise OperatorError(f"CRD {name} is not established: {names.get('message')}")
        await asyncio.sleep(next(pauses))
        live = await api.get(CRDS, None, name)


async def _until_discovered(api: Api, crds: Sequence[Json]) -> None:
    """Discovery lags a moment behind `Established`, and hooks and helm go by discovery."""
    specs = [crd["spec"] for crd in crds]
    apis = {
        f"{spec['group']}/{v['name']}/{spec['names']['kind']}"
        for spec in specs
        for v in spec["versions"]
        if v["served"]
    }
    for pause in (0, 0.05, 0.2, 0.5, 1, 2) if crds else ():
        await asyncio.sleep(pause)
        if apis <= {*(await api.discovery.refresh()).apis}:
            return


class Crds:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._labels = api, dict(settings.extra_labels)
        self._namespace, self._creator = settings.namespace, f"{settings.namespace}/{settings.config_map}"

    async def apply(self, shipped: Collection[Shipped], paused: Mapping[str, str] = MappingProxyType({})) -> None:
        """Returns when all are established. `paused` has the names of CRDs that must not change, with their modules."""
        for item in (item for item in shipped if item.is_crd and item.name in paused):
            with _blamed_on(item):
                if await self._would_change(item.object):
                    raise OperatorError(f"it {paused_refusal(paused[item.name])}")
        crds = [item for item in shipped if item.is_crd and item.name not in paused]
        by_name: dict[str, list[Shipped]] = {}
        for item in crds:
            by_name.setdefault(item.name, []).append(item)
        await _until_discovered(self._api, await for_each(by_name.values(), self._establish))
        for item in shipped:
            if not item.is_crd:
                with _blamed_on(item):
                    await self._create_other(item.object)

    async def _would_change(self, crd: Json) -> bool:
        live = await self._api.get(CRDS, None, crd["metadata"]["name"])
        if live is None or migration_for(crd, live):
            return True
        wanted = applied(crd, live, self._labels, self._creator)
        after = await self._api.request("PUT", CRDS.path(None, crd["metadata"]["name"]), wanted, {"dryRun": "All"})
        return bool(after["spec"] != live["spec"])

    async def _establish(self, namesakes: list[Shipped]) -> Json:
        for item in namesakes:
            with _blamed_on(item):
                live = await retry_on_conflict(partial(self._apply_crd, item.object))
        with _blamed_on(item):
            await _until_established(self._api, live)
        return live

    async def _apply_crd(self, crd: Json) -> Json:
        live = await self._api.get(CRDS, None, crd["metadata"]["name"])
        if migration := migration_for(crd, live):
            live = await migrate(self._api, crd, live, migration)
        wanted = applied(crd, live, self._labels, self._creator)
        if with_defaults(wanted) == live:
            return live
        return await (self._api.replace(CRDS, wanted) if live else self._api.create(CRDS, wanted))

    async def _create_other(self, object: Json) -> None:
        """Some charts keep policies beside their CRDs. Like Helm, we create these once and leave them alone."""
        if problem := encryption_of(object):
            raise OperatorError(problem)
        resource = await self._api.resource(object["kind"], object["apiVersion"])
        metadata = {"namespace": self._namespace} | object["metadata"]
        wanted = object | {"metadata": metadata}
        await self._api.update(resource, metadata["namespace"], metadata["name"], lambda live: live or wanted)

    async def generations(self, names: Collection[str]) -> list[tuple[str, int] | None]:
        """The uid and the generation of each of these CRDs, or None for one that is absent."""
        found = await for_each(sorted(names), lambda name: self._api.get(CRDS, None, name, metadata_only=True))
        return [live and (live["metadata"]["uid"], live["metadata"]["generation"]) for live in found]

    async def created_by_us(self, name: str) -> Json:
        """The live CRD, if this operator created it."""
        live = await self._api.get(CRDS, None, name)
        return live if live and live["metadata"].get("annotations", {}).get(CREATED_BY) == self._creator else None
