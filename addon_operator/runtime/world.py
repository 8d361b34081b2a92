"""All that a converge needs of files, processes and the cluster. Tests put a simulation behind it."""

from collections.abc import Sequence
from typing import Protocol

from addon_operator.modules.catalog import Module
from addon_operator.modules.enabling import Enablement, ScriptAnswer
from addon_operator.runtime.causes import Cause
from addon_operator.runtime.plan import Progress, Step
from addon_operator.values.view import Files


class World(Protocol):
    async def before_all(self, cause: Cause) -> None:
        """Start the global hooks if they have not started, then run `beforeAll`."""

    async def after_all(self, cause: Cause) -> Sequence[str]:
        """Returns the hooks that changed global values."""

    async def purge(self) -> None: ...

    def judge(self, m: Progress, earlier: dict[str, tuple[Module, Enablement]]) -> Enablement: ...

    def script_files(self, module: Module, enabled: list[str]) -> Files: ...

    async def run_script(self, module: Module, files: Files) -> ScriptAnswer: ...

    def confirmation_missing(self, m: Progress) -> str:
        """Why the module may not be uninstalled, or nothing."""

    def decided(self, enabled: list[str]) -> None: ...

    def dismiss(self, m: Progress) -> None:
        """The module is leaving: drop its tasks and stop its schedules."""

    async def perform(self, m: Progress, step: Step, cause: Cause) -> None: ...

    def converged(self, cause: Cause, seconds: float) -> None: ...
