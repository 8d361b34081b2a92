"""A dictionary that follows the objects of a query."""

import asyncio
from collections.abc import Callable

from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import Query
from addon_operator.kube.watches import Watches

Key = tuple[str, str]  # namespace, or "" for a cluster-wide object, and name


def key_of(object: Json) -> Key:
    return object["metadata"].get("namespace", ""), object["metadata"]["name"]


class Mirror:
    """`on_change` gets the key of each object that changed, or None after a listing or a failure.

    `keep` picks what to store of an object. `error` is the watch's last failure, until the next listing or event.
    """

    def __init__(
        self,
        watches: Watches,
        query: Query,
        on_change: Callable[[Key | None], None],
        keep: Callable[[Json], Json] = lambda object: object,
    ) -> None:
        self.objects: dict[Key, Json] = {}
        self.complete = False
        self.error: Exception | None = None
        self._on_change, self._keep = on_change, keep
        self._incoming: dict[Key, Json] = {}
        self._answered = asyncio.Event()
        self.close = watches.subscribe(query, self)

    async def answered(self) -> None:
        """Wait for the first listing or the first failure."""
        await self._answered.wait()

    def listing(self) -> None:
        self._incoming = {}

    def page(self, objects: list[Json]) -> None:
        self._incoming.update((key_of(object), self._keep(object)) for object in objects)

    def listed(self) -> None:
        self.objects, self._incoming, self.complete, self.error = self._incoming, {}, True, None
        self._answered.set()
        self._on_change(None)

    def changed(self, deleted: bool, object: Json) -> None:
        key, self.error = key_of(object), None
        if deleted:
            self.objects.pop(key, None)
        else:
            self.objects[key] = self._keep(object)
        self._on_change(key)

    def failed(self, error: Exception) -> None:
        self.error = error
        self._answered.set()
        self._on_change(None)

    async def ready_for_more(self) -> None:
        pass
