"""Takes up edited module files in a running operator, for `addon-operator dev`."""

import asyncio
import os
from collections.abc import Collection
from pathlib import Path

from addon_operator.modules.catalog import discover
from addon_operator.runtime.operator import Operator
from addon_operator.runtime.telemetry.causes import Cause

_HELM_PATIENCE_SECONDS = 5


async def reload(operator: Operator, paths: Collection[str]) -> None:
    """Modules that the paths touch start afresh. If a shared file is invalid this raises, and nothing changes."""
    catalog = await asyncio.to_thread(discover, operator.settings)
    touched = [Path(os.path.realpath(path)) for path in paths]
    places = {module.name: module.path for module in catalog.modules}
    for name, runner in list(operator.runners.items()):
        path = runner.state.module.path
        if places.get(name) != path or any(file.is_relative_to(path) for file in touched):
            await _retire(operator, name, is_gone=name not in places)
    await operator.inventory.survey(catalog)
    operator.take_catalog(catalog)
    await operator.config.reconsider()
    operator.converger.converge(Cause("Reload"), from_the_start=True)


async def _retire(operator: Operator, name: str, *, is_gone: bool) -> None:
    runner, converger = operator.runners[name], operator.converger
    del converger.modules[name]
    for _ in range(_HELM_PATIENCE_SECONDS * 20):
        if not runner.helm.writing:
            break
        await asyncio.sleep(0.05)
    await converger.lanes.stopped(runner.state)
    await operator.webhooks.unregister(name)
    await runner.close()
    del operator.runners[name]
    converger.scripts.forget(name)
    operator.services.hook_metrics.forget(name)
    operator.values.forget_patches(name)
    if is_gone:
        operator.values.unpublish(runner.state.module.key)
