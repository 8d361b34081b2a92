"""Finds the module, or the global hooks, that a test is about."""

import os
from dataclasses import replace
from pathlib import Path

from addon_operator.errors import OperatorError
from addon_operator.modules.catalog import discover
from addon_operator.offline.values import OfflineValues
from addon_operator.settings import Settings, read_settings
from addon_operator.values.config_layers import Sources

_PARTS = ("hooks", "templates", "Chart.yaml", "module.yaml", "enabled")


def load_subject(path: Path, profile: str | None) -> tuple[Settings, OfflineValues]:
    settings, is_global = _settings_for(path, profile)
    catalog = discover(settings)
    module = next((module for module in catalog.modules if module.path == path.resolve()), None)
    if module is None and not is_global:
        raise OperatorError(
            f"{path} is not loaded as a module: {'; '.join(map(str, catalog.warnings)) or 'it is hidden'}"
        )
    return settings, OfflineValues(settings, catalog, module, Sources())


def _settings_for(path: Path, profile: str | None) -> tuple[Settings, bool]:
    """The environment's settings, with `modules` and `global-hooks` looked for around `path`; and if it is global."""
    if not path.is_dir():
        raise OperatorError(f"{path} is not a directory")
    settings = read_settings({"profiles": profile}, os.environ)
    if path.name == "global-hooks" or path.resolve() == settings.global_hooks_dir.resolve():
        modules = (path.parent / "modules",) if settings.modules_dir_is_default else settings.modules_dirs
        return replace(settings, global_hooks_dir=path, modules_dirs=modules), True
    if not any((path / part).exists() for part in _PARTS):
        raise OperatorError(f"{path} is not a module, as it has none of {', '.join(_PARTS)}; use load_addon(path)")
    if settings.modules_dir_is_default or path.parent not in settings.modules_dirs:
        others = () if settings.modules_dir_is_default else settings.modules_dirs
        settings = replace(settings, modules_dirs=(path.parent, *others))
    if settings.global_hooks_dir_is_default:
        settings = replace(settings, global_hooks_dir=path.parent.parent / "global-hooks")
    return settings, False
