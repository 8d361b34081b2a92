"""Waits until a release's workloads are ready, and says meanwhile which is not, and why."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.helm.render.manifests import Ref
from addon_operator.kube.api import Api, ApiError, Query, Resource
from addon_operator.kube.discovery import EVENTS, PODS
from addon_operator.kube.health import NotReady, why_not_ready

_WORKLOADS = {("apps", k) for k in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")} | {
    ("batch", "Job"),
    ("", "Pod"),
}
_REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", True)
_REPORT_SECONDS = 5

log = logs.logger("helm")


class Superseded(Exception):
    """The module's inputs have changed, so the revision is no longer worth waiting for."""


async def wait(
    api: Api, refs: Sequence[Ref], since: str, deadline: float, stop: asyncio.Event, tell: Callable[[str], None]
) -> None:
    """`deadline` is on the loop's clock. Raises NotReady past it, and Superseded when `stop` is set."""
    loop = asyncio.get_running_loop()
    waiting = [ref for ref in refs if ref.identity[:2] in _WORKLOADS]
    told: set[str] = set()
    report_at, pause = 0.0, 0.1
    while True:
        found = {
            ref: await api.get(await api.resource(ref.kind, ref.api_version), ref.namespace, ref.name)
            for ref in waiting
        }
        # A Job with a time to live is deleted when it ends. Anything else comes back with the module's next try.
        if gone := [ref for ref, live in found.items() if not live and ref.kind != "Job"]:
            raise OperatorError(f"{gone[0]} was deleted before it was ready")
        reasons = {ref: why for ref, live in found.items() if live and (why := why_not_ready(live))}
        if not (waiting := list(reasons)):
            return
        summary = "; ".join(f"{ref} is not ready: {why}" for ref, why in reasons.items())
        overdue = loop.time() >= deadline
        if overdue or summary not in told or loop.time() >= report_at:
            hints = [clue for ref in waiting[:10] for clue in await _clues(api, ref, found[ref], since)]
            tell("; ".join([summary, *hints[:3]]))
            for line in (summary, *hints):
                if line not in told:
                    log.log("info" if line is summary else "warn", f"Waiting: {line}")
            told |= {summary, *hints}
            report_at = loop.time() + _REPORT_SECONDS
            if overdue:
                raise NotReady("; ".join([f"not ready in time: {summary}", *hints[:3]]))
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), pause)
            raise Superseded
        pause = min(pause * 1.5, 1)


async def _clues(api: Api, ref: Ref, live: Json, since: str) -> list[str]:
    parts = []
    with suppress(ApiError):
        parts = await parts_of(api, live)
    return clues([live, *parts], await warnings_in(api, ref), since)[:20]


async def parts_of(api: Api, workload: Json) -> list[Json]:
    """Its pods, and a Deployment's ReplicaSets."""
    labels = (workload.get("spec", {}).get("selector") or {}).get("matchLabels") or {}
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    kinds = [PODS, *([_REPLICA_SETS] if workload["kind"] == "Deployment" else [])] if selector else []
    queries = [Query(resource, workload["metadata"]["namespace"], selector) for resource in kinds]
    return [part for query in queries for part in await api.single_attempt().list(query)]


async def warnings_in(api: Api, ref: Ref) -> list[Json]:
    """The warning events of its namespace, as far as they can be read."""
    with suppress(ApiError):
        return await api.single_attempt().list(Query(EVENTS, ref.namespace, fields="type=Warning"))
    return []


def has_started(pod: Json) -> bool:
    """Whether it is at work, if only in an init container."""
    status = pod.get("status", {})
    preparing = any("running" in container.get("state", {}) for container in status.get("initContainerStatuses", ()))
    return preparing or status.get("phase") == "Running"


def clues(objects: Sequence[Json], warnings: Sequence[Json], since: str) -> list[str]:
    """Why a workload may be unready, from it, its ReplicaSets and its pods. `since` is when the rollout began.

    A pod that is unready now answers for all its warnings, and any other object for those of this rollout.
    """
    present = [object for object in objects if "deletionTimestamp" not in object["metadata"]]
    pods = [object for object in present if object["kind"] == "Pod" and why_not_ready(object)]
    counts_from = {object["metadata"]["uid"]: since for object in present if object["kind"] != "Pod"}
    counts_from |= {pod["metadata"]["uid"]: "" for pod in pods}
    found = []
    for pod in pods:
        status = pod.get("status", {})
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            if state := container.get("state", {}).get("waiting"):
                found.append(f"Pod {pod['metadata']['name']}, {container['name']}: {state.get('reason')}")
    for event in sorted(warnings, key=_last_seen, reverse=True):
        about = event["involvedObject"]
        if about.get("uid") in counts_from and _last_seen(event) >= counts_from[about["uid"]]:
            found.append(f"{about.get('kind')} {about.get('name')}: {event.get('reason')}: {event.get('message')}")
    return found


def _last_seen(event: Json) -> str:
    """To the second, as text that sorts."""
    times = (event.get("series") or {}).get("lastObservedTime"), event.get("lastTimestamp"), event.get("eventTime")
    return f"{next(filter(None, times), event['metadata']['creationTimestamp'])[:19]}Z"
