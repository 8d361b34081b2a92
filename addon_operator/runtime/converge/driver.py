"""All that a converge needs of files, processes and the cluster. Tests put a simulation behind it."""

from collections.abc import Sequence
from typing import Protocol

from addon_operator.modules.catalog import Module
from addon_operator.modules.enabling import Enablement, ScriptAnswer
from addon_operator.runtime.converge.steps import ModuleState, Step
from addon_operator.runtime.telemetry.causes import Cause
from addon_operator.values.view import Files


class ConvergeDriver(Protocol):
    async def before_all(self, cause: Cause) -> None:
        """Start the global hooks if they have not started, then run `beforeAll`."""

    async def after_all(self, cause: Cause) -> Sequence[str]:
        """Returns the hooks that changed global values."""

    async def purge(self) -> None: ...

    def enablement_of(self, state: ModuleState, earlier: dict[str, tuple[Module, Enablement]]) -> Enablement: ...

    def script_files(self, module: Module, enabled: list[str]) -> Files: ...

    async def run_script(self, module: Module, files: Files) -> ScriptAnswer: ...

    def confirmation_missing(self, state: ModuleState) -> str:
        """Why the module may not be uninstalled, or nothing."""

    def decided(self, enabled: list[str]) -> None: ...

    def dismiss(self, state: ModuleState) -> None:
        """The module is leaving: drop its tasks and stop its schedules."""

    async def perform(self, state: ModuleState, step: Step, cause: Cause) -> None: ...

    def converged(self, cause: Cause, seconds: float) -> None: ...
