"""The values of the addon under test, layered and validated by the operator's own code."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json
from addon_operator.documents.merge import merge
from addon_operator.errors import OperatorError
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.outputs.parse import HookOutputs, patch_values
from addon_operator.modules.catalog import discover
from addon_operator.offline import values as offline
from addon_operator.sdk.changes import as_json, changes, pointer
from addon_operator.settings import Settings, read_settings
from addon_operator.values.config_layers import Sources, resolve, route_config_patch
from addon_operator.values.keys import GLOBAL, PUBLIC
from addon_operator.values.sections import SECRET, Section
from addon_operator.values.view import ValuesView

_PARTS = ("hooks", "templates", "Chart.yaml", "module.yaml", "enabled")


class State:
    def __init__(self, path: Path) -> None:
        self.settings, is_global = _settings_for(path)
        catalog = discover(self.settings)
        self.module = next((module for module in catalog.modules if module.path == path.resolve()), None)
        self.enabled: list[str] = []
        view = ValuesView(catalog.global_section, None, Section(PUBLIC))
        if not is_global:
            if self.module is None:
                raise OperatorError(
                    f"{path} is not loaded as a module: {'; '.join(catalog.warnings) or 'it is hidden'}"
                )
            view, self.enabled = offline.view_of(self.settings, catalog, self.module, {})
        self.name, self.key = (self.module.name, self.module.key) if self.module else (GLOBAL, GLOBAL)
        self.flags: dict[str, bool] = {}
        self._sections = {section.key: section for section in (view.global_section, view.own, view.public) if section}
        self._namespaces = view.namespaces
        self._sources = Sources()

    @property
    def view(self) -> ValuesView:
        own = self._sections[self.key] if self.module else None
        return ValuesView(self._sections[GLOBAL], own, self._sections[PUBLIC], self._namespaces)

    def configure(self, key: str, content: Mapping[str, Json]) -> None:
        secret = {other: text for other, text in self._sources.secret.items() if other != key}
        self._use(Sources({**self._sources.config_map, key: yamlio.dump(as_json(content))}, {}, secret))

    def set_values(self, values: Mapping[str, Json]) -> None:
        for key, content in as_json(values).items():
            if key not in self._sections or not isinstance(content, dict):
                raise OperatorError(f"set_values takes maps under the keys {', '.join(self._sections)}; not {key!r}")
            old = self._sections[key]
            patch = changes(old.values, merge(old.values, content), pointer(key))
            self._sections[key] = old.with_patch(patch, "the test")

    def apply(self, effects: HookOutputs, hook: Hook) -> None:
        """A hook's two patches, in the operator's order."""
        if operations := effects.config_patch.own:
            written = route_config_patch(self._sources, self.name, self._sections[self.key], operations, str(hook.path))
            config_map, secret = dict(self._sources.config_map), dict(self._sources.secret)
            for source, content in written.items():
                if source == SECRET:
                    secret[self.key] = yamlio.dump(content).encode()
                else:
                    config_map[self.key] = yamlio.dump(content)
            self._use(Sources(config_map, {}, secret))
        sections = patch_values(self._sections[self.key], self._sections[PUBLIC], effects.values_patch, hook)
        self._sections[self.key], self._sections[PUBLIC] = sections
        self.flags = {key: flag for key, flag in {**self.flags, **effects.flags}.items() if flag is not None}

    def _use(self, sources: Sources) -> None:
        sections = {GLOBAL: self._sections[GLOBAL], self.name: self._sections[self.key]}
        resolved = resolve(sources, sections, {}).sections
        if problems := [configured.problem for configured in resolved.values() if configured.problem]:
            raise OperatorError("; ".join(problems))
        self._sections |= {old.key: old.with_config(resolved[name].layers) for name, old in sections.items()}
        self._sources = sources


def _settings_for(path: Path) -> tuple[Settings, bool]:
    """The environment's settings, with `modules` and `global-hooks` looked for around `path`; and if it is global."""
    if not path.is_dir():
        raise OperatorError(f"{path} is not a directory")
    settings = read_settings({}, os.environ)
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
