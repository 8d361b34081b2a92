"""Watches over released objects: one for each kind and namespace, shared by all modules."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import Query
from addon_operator.kube.mirror import Key, Mirror
from addon_operator.kube.watches import Watches

Alert = Callable[[], None]
TERMINATING = "is terminating"


@dataclass
class _Watch:
    mirror: Mirror = field(init=False)
    alerts: dict[Key, set[Alert]] = field(default_factory=dict)

    def changed(self, key: Key | None) -> None:
        if key is not None:
            alerts = self.alerts.get(key, set())
        else:
            alerts = set() if self.mirror.error else set().union(*self.alerts.values())
        for alert in alerts:
            alert()


class ObjectWatches:
    """Of objects that are watched by their metadata alone, only one word of status is kept."""

    def __init__(self, watches: Watches) -> None:
        self._watches = watches
        self._running: dict[Query, _Watch] = {}

    def join(self, query: Query, keys: Collection[Key], alert: Alert) -> Mirror:
        if query not in self._running:
            watch = self._running[query] = _Watch()
            watch.mirror = Mirror(self._watches, query, watch.changed, _status if query.metadata_only else _whole)
        for key in keys:
            self._running[query].alerts.setdefault(key, set()).add(alert)
        return self._running[query].mirror

    def leave(self, query: Query, keys: Collection[Key], alert: Alert) -> None:
        watch = self._running[query]
        for key in keys:
            watch.alerts[key].remove(alert)
            if not watch.alerts[key]:
                del watch.alerts[key]
        if not watch.alerts:
            self._running.pop(query).mirror.close()


def _status(object: Json) -> Json:
    """The label of one of Helm's records, or that the object is terminating."""
    metadata = object["metadata"]
    return TERMINATING if "deletionTimestamp" in metadata else metadata.get("labels", {}).get("status")


def is_terminating(kept: Json) -> bool:
    return kept == TERMINATING or (isinstance(kept, dict) and "deletionTimestamp" in kept["metadata"])


def _whole(object: Json) -> Json:
    return object | {"metadata": {key: value for key, value in object["metadata"].items() if key != "managedFields"}}
