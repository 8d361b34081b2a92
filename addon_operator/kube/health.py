"""What an object's status says about it. `addon-operator wait` imports this, so it needs no client."""

from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError


class NotReady(OperatorError):
    pass


def condition_of(object: Json, type: str) -> Json:
    """Empty if there is none. A custom resource's status may have any shape."""
    status = object.get("status")
    conditions = status.get("conditions") if isinstance(status, dict) else None
    for condition in conditions if isinstance(conditions, list) else ():
        if isinstance(condition, dict) and str(condition.get("type")).lower() == type.lower():
            return condition
    return {}


def is_true(object: Json, type: str) -> bool:
    return bool(condition_of(object, type).get("status") == "True")


def why_unmet(object: Json, type: str, status: str) -> str | None:
    if not (condition := condition_of(object, type)):
        return f"it has no condition {type}"
    if str(condition.get("status")).lower() != status.lower():
        cause = condition.get("message") or condition.get("reason")
        return f"{type} is {condition.get('status')}" + (f" ({str(cause)[:200]})" if cause else "")
    observed = condition.get("observedGeneration")
    if isinstance(observed, int) and 0 < observed < object["metadata"].get("generation", 0):
        return f"{type} describes an earlier generation"
    return None


def why_unfinished(job: Json) -> str | None:
    if is_true(job, "Complete"):
        return None
    if is_true(job, "Failed"):
        return f"has failed ({condition_of(job, 'Failed').get('reason') or 'no reason given'})"
    succeeded, needed = job.get("status", {}).get("succeeded", 0), job["spec"].get("completions", 1)
    return None if succeeded >= needed else f"has {succeeded} of {needed} completions"


def why_not_ready(object: Json) -> str | None:
    """For a workload, a Job or a pod. Raises NotReady if waiting is of no use."""
    kind, spec, status = object["kind"], object.get("spec", {}), object.get("status", {})
    if kind == "Job":
        if is_true(object, "Failed"):
            cause = condition_of(object, "Failed").get("message", "")
            raise NotReady(f"Job {object['metadata']['name']} failed: {cause}")
        return None if is_true(object, "Complete") or spec.get("suspend") else "it has not completed"
    if kind == "Pod":
        return (
            None if is_true(object, "Ready") or status.get("phase") == "Succeeded" else f"it is {status.get('phase')}"
        )
    if spec.get("paused"):
        return None
    if status.get("observedGeneration", 0) < object["metadata"].get("generation", 0):
        return "its controller has not seen the change yet"
    strategy = spec.get("updateStrategy", {})
    rolls = strategy.get("type") != "OnDelete" and kind != "ReplicaSet"
    if kind == "DaemonSet":
        wanted = status.get("desiredNumberScheduled", 0)
        updated, ready = status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)
    else:
        wanted, updated = spec.get("replicas", 1), status.get("updatedReplicas", 0)
        ready = status.get("availableReplicas" if kind == "Deployment" else "readyReplicas", 0)
    if rolls and updated < wanted - strategy.get("rollingUpdate", {}).get("partition", 0):
        return f"{updated} of {wanted} pods are updated"
    if kind == "Deployment" and status.get("replicas", 0) > updated:
        return f"{status['replicas'] - updated} old pods are still there"
    return f"{ready} of {wanted} pods are ready" if ready < wanted else None
