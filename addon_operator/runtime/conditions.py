"""The conditions that the operator writes into a status."""

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.kube.conditions import condition_of

_LONGEST_MESSAGE = 1000


def new_condition(old_status: Json, type: str, holds: str, reason: str, message: str, generation: int) -> Json:
    before = condition_of({"status": old_status}, type)
    since = (before.get("status") == holds and before.get("lastTransitionTime")) or logs.timestamp()
    said = {"type": type, "status": holds, "reason": reason, "message": one_line(message)}
    return said | {"observedGeneration": generation, "lastTransitionTime": since}


def one_line(text: str) -> str:
    """`kubectl get` shows only the first line, and Helm's errors have their cause in the last."""
    return " ".join(text.split())[:_LONGEST_MESSAGE]
