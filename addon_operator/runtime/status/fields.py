"""The `status` of a ModuleConfig. Plain functions of the module's status, and of what was written before."""

from dataclasses import dataclass

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.runtime.status.snapshot import ModuleStatus

STEADY_SECONDS = 2
UNSTEADY_SECONDS = 30
_LONGEST_MESSAGE = 1000
_HEALTHY = {"Healthy": "True", "Unknown": "Unknown"}

Shown = tuple[str, str]  # a health and its message


@dataclass
class SteadyHealth:
    """A workload in a crash loop must cause no storm of writes, so a change is written when it has lasted a moment."""

    _latest: Shown | None = None
    _latest_since: float = 0
    _agreed_at: float = 0  # when the ModuleConfig was last given a health
    _in_doubt: bool = False

    def to_show(self, status: ModuleStatus, old: Json, now: float) -> Shown:
        current, condition = (status.health, _one_line(status.health_message)), _condition_in(old, "Healthy")
        written = old.get("health", ""), condition.get("message", "")
        if self._latest is None:
            self._agreed_at = now
        if current != self._latest:
            self._latest, self._latest_since = current, now
        is_unread = current == ("Unknown", "") and status.revision is not None  # as just after a restart
        if current == written or (is_unread and condition):
            return written
        is_due = now >= min(self._latest_since + STEADY_SECONDS, self._agreed_at + UNSTEADY_SECONDS)
        # `kubectl wait` must not take the health of the last revision for that of a new one.
        if is_due or not condition or old.get("revision") != status.revision:
            self._agreed_at = now
            return current
        self._in_doubt = True
        return written

    def take_doubt(self) -> bool:
        """Whether a change has been held back since this was last asked."""
        in_doubt, self._in_doubt = self._in_doubt, False
        return in_doubt


def status_field(status: ModuleStatus, health: Shown, generation: int, old: Json) -> dict[str, Json]:
    def condition(type: str, holds: str, reason: str, message: str) -> Json:
        before = _condition_in(old, type)
        since = (before.get("status") == holds and before.get("lastTransitionTime")) or logs.timestamp()
        said = {"type": type, "status": holds, "reason": reason, "message": message}
        return said | {"observedGeneration": generation, "lastTransitionTime": since}

    refused, message = status.reason == "InvalidConfiguration", _one_line(status.message)
    ready = str(status.phase in ("Ready", "Paused") and not refused)
    return {
        "phase": status.phase,
        "health": health[0],
        "message": message,
        "revision": status.revision,
        "chartVersion": status.chart_version or (status.revision and old.get("chartVersion")),
        "lastChange": status.last_change,
        "observedGeneration": generation,
        "conditions": [
            condition("Ready", ready, status.reason if refused else status.phase, message),
            condition("Healthy", _HEALTHY.get(health[0], "False"), *health),
        ],
    }


def _condition_in(old: Json, type: str) -> Json:
    return next((condition for condition in old.get("conditions") or () if condition.get("type") == type), {})


def _one_line(text: str) -> str:
    """`kubectl get` shows only the first line, and Helm's errors have their cause in the last."""
    return " ".join(text.split())[:_LONGEST_MESSAGE]
