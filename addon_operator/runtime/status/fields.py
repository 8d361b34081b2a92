"""The `status` of a ModuleConfig. Plain functions of the module's status, and of what was written before."""

from dataclasses import dataclass

from addon_operator.documents.jsonio import Json
from addon_operator.kube.conditions import condition_of
from addon_operator.runtime.conditions import new_condition, one_line
from addon_operator.runtime.status.snapshot import ModuleStatus

STEADY_SECONDS = 2
UNSTEADY_SECONDS = 30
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
        current, condition = (status.health, one_line(status.health_message)), condition_of({"status": old}, "Healthy")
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
    refused, message = status.reason == "InvalidConfiguration", one_line(status.message)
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
            new_condition(old, "Ready", ready, status.reason if refused else status.phase, message, generation),
            new_condition(old, "Healthy", _HEALTHY.get(health[0], "False"), *health, generation),
        ],
    }
