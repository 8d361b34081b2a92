"""When `dev --once` is over. The operator retries for ever, so giving up is decided here, from its status."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from addon_operator.authoring.tables import holdup

# The operator retries after 1, 3 and 7 seconds.
PATIENCE = 8


class Outcome(Enum):
    OPEN = auto()
    CONVERGED = auto()
    STUCK = auto()


class Referee:
    def __init__(self) -> None:
        self._failing: set[str] = set()  # a module that retries is Running again, and that is no progress
        self._since: float | None = None
        self._done: set[str] = set()

    def judge(self, status: Mapping[str, Any], now: float) -> Outcome:
        def having(*phases: str) -> set[str]:
            return {module["name"] for module in status["modules"] if module["phase"] in phases}

        done = having("Ready", "Paused", "Disabled")
        self._failing = (self._failing | having("Failed")) - done
        if status["ready"] and not status["converging"] and not having("Failed", "Running", "Waiting"):
            return Outcome.CONVERGED
        in_trouble = self._failing or holdup(status) or any(map(_has_refused_config, status["modules"]))
        if not in_trouble or having("Running") - self._failing:
            self._since = None
        elif self._since is None or done - self._done:
            self._since = now
        self._done |= done
        return Outcome.STUCK if self._since is not None and now - self._since >= PATIENCE else Outcome.OPEN


def _has_refused_config(module: Mapping[str, Any]) -> bool:
    """The one kind of waiting that only a person can end."""
    return bool(module["phase"] == "Waiting" and module["reason"] == "InvalidConfiguration")
