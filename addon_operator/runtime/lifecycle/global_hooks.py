"""The global hooks' part in a converge."""

from collections.abc import Callable, Sequence
from pathlib import Path

from addon_operator.documents.jsonio import same
from addon_operator.runtime.converge.steps import retry_delay
from addon_operator.runtime.dispatch.hook_set import Dispatch, HookSet
from addon_operator.runtime.dispatch.queues import Queue
from addon_operator.runtime.lifecycle.dynamic_values import DynamicValues
from addon_operator.runtime.saving import Saver
from addon_operator.runtime.telemetry.causes import Cause
from addon_operator.runtime.webhooks import Webhooks
from addon_operator.values.keys import GLOBAL
from addon_operator.values.store import ValuesStore


class GlobalHooks:
    def __init__(
        self,
        directory: Path,
        dispatch: Dispatch,
        webhooks: Webhooks,
        values: ValuesStore,
        saver: Saver,
        changed: Callable[[], None],
    ) -> None:
        self.lane = Queue("main", retry_delay, changed)
        self.hooks = HookSet(None, directory, self.lane, dispatch)
        self.dynamic = DynamicValues(GLOBAL, values, saver)
        self._webhooks, self._values = webhooks, values

    async def before_all(self, cause: Cause) -> None:
        async with self.lane.lock:
            await self.hooks.start_up(cause)
            await self._webhooks.register(self.hooks)
            await self.hooks.synchronize(cause)
            self.dynamic.restore(self.hooks.is_left_out_at_start)
            await self.hooks.run_in_order("beforeAll", cause)
            self._values.started(GLOBAL)
            await self.dynamic.save()

    async def after_all(self, cause: Cause, failed_after_changes: Callable[[], None]) -> Sequence[str]:
        def shared_values() -> list[object]:
            return [self._values.sections[GLOBAL].values, self._values.public.values]

        async with self.lane.lock:
            await self._webhooks.point_crds_here(self.hooks)
            before = shared_values()
            try:
                changed_by = await self.hooks.run_in_order("afterAll", cause)
                await self.dynamic.save_after_run(self.hooks.fingerprint)
            except Exception:
                if not same(before, shared_values()):
                    failed_after_changes()
                raise
            return [] if same(before, shared_values()) else changed_by
