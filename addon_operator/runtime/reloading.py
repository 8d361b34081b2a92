"""Takes up edited module files in a running operator, for `addon-operator dev`."""

import asyncio
import os
from collections.abc import Collection
from pathlib import Path

from addon_operator.modules.catalog import discover
from addon_operator.runtime.causes import Cause
from addon_operator.runtime.operator import Operator

_HELM_PATIENCE_SECONDS = 5


async def reload(operator: Operator, paths: Collection[str]) -> None:
    """Modules that the paths touch start afresh. If a shared file is invalid this raises, and nothing changes."""
    catalog = await asyncio.to_thread(discover, operator.settings)
    touched = [Path(os.path.realpath(path)) for path in paths]
    places = {module.name: module.path for module in catalog.modules}
    for name, life in list(operator.lives.items()):
        path = life.m.module.path
        if places.get(name) != path or any(file.is_relative_to(path) for file in touched):
            await _retire(operator, name, is_gone=name not in places)
    await operator.inventory.survey(catalog)
    operator.take_catalog(catalog)
    await operator.configuration.reconsider()
    operator.converger.converge(Cause("Reload"), from_the_start=True)


async def _retire(operator: Operator, name: str, *, is_gone: bool) -> None:
    life, converger = operator.lives[name], operator.converger
    del converger.modules[name]
    for _ in range(_HELM_PATIENCE_SECONDS * 20):
        if not life.helm.writing:
            break
        await asyncio.sleep(0.05)
    await converger.lanes.stopped(life.m)
    await operator.webhooks.unregister(name)
    await life.close()
    del operator.lives[name]
    converger.scripts.forget(name)
    operator.services.hook_metrics.forget(name)
    operator.values.forget_patches(name)
    if is_gone:
        operator.values.unpublish(life.m.module.key)
