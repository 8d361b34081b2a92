"""Why something runs, for logs, queue dumps and metrics."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

STARTUP = "OperatorStartup"


def new_id() -> str:
    return os.urandom(8).hex()


@dataclass(frozen=True, slots=True)
class Cause:
    type: str
    triggered_by: Mapping[str, str] = field(default_factory=dict)  # the hook whose run caused it, and its binding
    id: str = field(default_factory=new_id)

    @property
    def activation(self) -> str:
        return STARTUP if self.type == STARTUP else ""

    def log_fields(self) -> dict[str, str]:
        trigger = {f"event.triggered-by.{key}": value for key, value in self.triggered_by.items()}
        return {"event.type": self.type, "event.id": self.id} | trigger
