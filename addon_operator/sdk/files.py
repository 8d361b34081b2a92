"""The files through which the operator and one run of a hook talk."""

from __future__ import annotations

import json
import os

from addon_operator.sdk.changes import as_json, changes, dumps, pointer
from addon_operator.sdk.outputs import Kubernetes, Metrics

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def read(variable: str) -> Any:
    with open(os.environ[variable], encoding="utf-8") as file:
        return json.load(file)


def write(variable: str, documents: Sequence[object]) -> None:
    """Appends, so that what a child process of the hook wrote is kept."""
    if documents:
        text = "".join(dumps(document) + "\n" for document in documents)
        with open(os.environ[variable], "a", encoding="utf-8") as file:
            file.write(text)


class Editable:
    """A values file, read on first use: a hook that ignores its values does not pay for their size."""

    def __init__(self, variable: str, always: tuple[str, ...] = ()) -> None:
        self._variable, self._always = variable, always
        self._before: dict[str, Any] = {}
        self._after: dict[str, Any] | None = None

    def get(self) -> dict[str, Any]:
        if self._after is None:
            self._before = {key: {} for key in self._always} | read(self._variable)
            self._after = as_json(self._before)
        return self._after

    def patch(self) -> list[dict[str, Any]]:
        return [] if self._after is None else changes(self._before, as_json(self._after))


class Run:
    """What all the contexts of one run share, so that a later handler sees an earlier one's edits."""

    def __init__(self) -> None:
        # The operator leaves out an empty `public`, yet takes patches below it.
        self.values = Editable("VALUES_PATH", always=("public",))
        self.config_values = Editable("CONFIG_VALUES_PATH")
        self.enabled: dict[str, bool | None] = {}
        self.kubernetes = Kubernetes()
        self.metrics = Metrics()

    def finish(self) -> None:
        flags = [
            {"op": "remove", "path": pointer(f"{key}Enabled")}
            if flag is None
            else {"op": "add", "path": pointer(f"{key}Enabled"), "value": flag}
            for key, flag in self.enabled.items()
        ]
        write("METRICS_PATH", self.metrics.operations)
        write("KUBERNETES_PATCH_PATH", self.kubernetes.operations)
        write("CONFIG_VALUES_JSON_PATCH_PATH", self.config_values.patch())
        write("VALUES_JSON_PATCH_PATH", self.values.patch() + flags)
