"""Watches the pods of a namespace for as long as a workload there is unhealthy."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import Query
from addon_operator.kube.discovery import PODS
from addon_operator.kube.mirror import Mirror
from addon_operator.kube.pods import selects, trouble_of
from addon_operator.kube.watches import Watches

Alert = Callable[[], None]


class _Troubled(NamedTuple):
    labels: Mapping[str, str]
    trouble: str


class PodWatches:
    def __init__(self, watches: Watches) -> None:
        self._watches = watches
        self._mirrors: dict[str, Mirror] = {}
        self._alerts: dict[str, set[Alert]] = {}
        self._troubled: dict[str, dict[str, _Troubled]] = {}  # by namespace and name

    def follow(self, namespaces: Collection[str], alert: Alert) -> None:
        """These and no others. `alert` is called when a pod's trouble begins, changes or ends."""
        for namespace in {*namespaces} - self._mirrors.keys():
            query = Query(PODS, namespace, fields="status.phase!=Succeeded")
            self._alerts[namespace], self._troubled[namespace] = set(), {}
            self._mirrors[namespace] = Mirror(self._watches, query, partial(self._observe, namespace), _if_troubled)
        for namespace, alerts in list(self._alerts.items()):
            if namespace in namespaces:
                alerts.add(alert)
            else:
                alerts.discard(alert)
            if not alerts:
                self._mirrors.pop(namespace).close()
                del self._alerts[namespace], self._troubled[namespace]

    def trouble(self, namespace: str, selector: Json) -> str:
        """Of the first pod that has any."""
        pods = sorted(self._troubled.get(namespace, {}).items())
        return next((f"pod {name}: {pod.trouble}" for name, pod in pods if selects(selector, pod.labels)), "")

    def _observe(self, namespace: str, key: tuple[str, str] | None) -> None:
        pods, known = self._mirrors[namespace].objects, self._troubled[namespace]
        if key and pods.get(key) == known.get(key[1]):
            return
        if (troubled := {name: pod for (_, name), pod in pods.items() if pod}) != known:
            self._troubled[namespace] = troubled
            for alert in self._alerts[namespace]:
                alert()


def _if_troubled(pod: Json) -> _Troubled | None:
    return _Troubled(pod["metadata"].get("labels", {}), trouble) if (trouble := trouble_of(pod)) else None
