"""Why a workload or one of Helm's hooks is not ready, from its pods, their warning events and their last output."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import Api, ApiError, Query, Resource
from addon_operator.kube.discovery import EVENTS, PODS
from addon_operator.kube.health import HEALTHY, health_of
from addon_operator.kube.pods import Crash, crashes, selects, trouble_of

_REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", True)
_MOST_SAID, _MOST_CONTAINERS, _LINES, _BYTES = 20, 2, 10, 4000


class Diagnosis(NamedTuple):
    said: list[str]  # by Kubernetes
    output: list[str]  # of containers, which may print anything, so it stays out of every status


async def diagnose(api: Api, live: Json, since: str) -> Diagnosis:
    """As far as they can be read. `since` is when the rollout began."""
    parts: list[Json] = []
    with suppress(ApiError):
        parts = await parts_of(api, live)
    objects = [live, *parts]
    said = troubles(objects, await warnings_in(api, live["metadata"].get("namespace", "default")), since)
    pods = sorted((o for o in objects if o["kind"] == "Pod" and trouble_of(o)), key=_created, reverse=True)
    crashed = [(pod, crash) for pod in pods for crash in crashes(pod)][:_MOST_CONTAINERS]
    return Diagnosis(
        said[:_MOST_SAID], [text for pod, crash in crashed if (text := await _last_lines(api, pod, crash))]
    )


async def parts_of(api: Api, workload: Json) -> list[Json]:
    """Its pods, and a Deployment's ReplicaSets."""
    if not (selector := selector_of(workload)):
        return []
    labels = ",".join(f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items())
    kinds = [PODS, *([_REPLICA_SETS] if workload["kind"] == "Deployment" else [])]
    queries = [Query(resource, workload["metadata"]["namespace"], labels) for resource in kinds]
    parts = [part for query in queries for part in await api.single_attempt().list(query)]
    return [part for part in parts if selects(selector, part["metadata"].get("labels", {}))]


def selector_of(workload: Json) -> Json:
    """None for an object of any other kind."""
    return workload["spec"].get("selector") if workload["apiVersion"] in ("apps/v1", "batch/v1") else None


async def warnings_in(api: Api, namespace: str) -> list[Json]:
    """The newest first."""
    with suppress(ApiError):
        found = await api.single_attempt().list(Query(EVENTS, namespace, fields="type=Warning"))
        return sorted(found, key=last_seen, reverse=True)
    return []


def troubles(objects: Sequence[Json], warnings: Sequence[Json], since: str) -> list[str]:
    """A pod that is unready now answers for all its warnings, and any other object for those of this rollout."""
    present = [object for object in objects if "deletionTimestamp" not in object["metadata"]]
    pods = [object for object in present if object["kind"] == "Pod" and health_of(object) != HEALTHY]
    counts_from = {object["metadata"]["uid"]: since for object in present if object["kind"] != "Pod"}
    counts_from |= {pod["metadata"]["uid"]: "" for pod in pods}
    found = [f"pod {pod['metadata']['name']}: {trouble}" for pod in pods if (trouble := trouble_of(pod))][:3]
    for event in warnings:
        about = event["involvedObject"]
        if about.get("uid") in counts_from and last_seen(event) >= counts_from[about["uid"]]:
            found.append(f"{about.get('kind')} {about.get('name')}: {event.get('reason')}: {event.get('message')}")
    return found


def last_seen(event: Json) -> str:
    """To the second, as text that sorts."""
    times = (event.get("series") or {}).get("lastObservedTime"), event.get("lastTimestamp"), event.get("eventTime")
    return f"{next(filter(None, times), event['metadata']['creationTimestamp'])[:19]}Z"


def _created(object: Json) -> str:
    return str(object["metadata"]["creationTimestamp"])


async def _last_lines(api: Api, pod: Json, crash: Crash) -> str:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    params = {"container": crash.container, "tailLines": str(_LINES), "previous": str(crash.is_restarted).lower()}
    with suppress(ApiError):
        # Masked first, as the cut might go through a secret.
        if text := logs.masked(await api.text(PODS.path(namespace, name, "log"), params))[-_BYTES:].rstrip():
            return f"container {crash.container} of pod {name} ended with:\n{text}"
    return ""
