"""The conditions in an object's status. `addon-operator wait` imports this, so it needs no client."""

from addon_operator.documents.jsonio import Json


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
