"""A module's values from the files alone, layered and validated by the operator's own code."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from addon_operator.documents import yamlio
from addon_operator.errors import InvalidInput, InvalidInputs, OperatorError
from addon_operator.modules.catalog import Catalog, Module, discover
from addon_operator.modules.flags import flags_of
from addon_operator.settings import Settings
from addon_operator.values.config_layers import SectionConfig, Sources, resolve, route_config_patch
from addon_operator.values.keys import GLOBAL
from addon_operator.values.patches import Operation
from addon_operator.values.sections import SECRET
from addon_operator.values.store import ValuesStore
from addon_operator.values.view import ValuesView

NAMESPACE = "default"


def read_config_map(file: Path) -> dict[str, str]:
    """The data of a ConfigMap's manifest."""
    manifest = yamlio.load_map(file.read_bytes(), str(file))
    if manifest.get("kind") != "ConfigMap" or not isinstance(data := manifest.get("data") or {}, dict):
        raise InvalidInput(file, "expected a manifest with `kind: ConfigMap` and the sections under `data`")
    return {key: value if isinstance(value, str) else yamlio.dump(value) for key, value in data.items()}


def load(settings: Settings, name: str, config_map_file: Path | None) -> "OfflineValues":
    catalog = discover(settings)
    return OfflineValues(
        settings, catalog, catalog.find(name), read_config_map(config_map_file) if config_map_file else {}
    )


class OfflineValues:
    """Of one module, which counts as enabled along with those that flags enable; or, with none, of the global hooks."""

    def __init__(
        self, settings: Settings, catalog: Catalog, module: Module | None, config_map: Mapping[str, str]
    ) -> None:
        if module and module.problems:
            raise InvalidInputs(list(module.problems))
        self.module, self.name, self.store = module, module.name if module else GLOBAL, ValuesStore()
        self.store.take_sections({GLOBAL: catalog.global_section} | {m.name: m.section for m in catalog.modules})
        self.sources = Sources()
        configured = self.use(Sources(config_map))
        for m in catalog.modules if module else ():
            if m.name == self.name or flags_of(m, None, configured[m.name].flags, settings.extenders).on:
                self.store.enabled.append(m.name)
        if any(m.definition.namespace for m in catalog.modules):
            own = settings.namespace or NAMESPACE
            self.store.namespaces = {m.name: m.definition.namespace or own for m in catalog.modules}

    @property
    def view(self) -> ValuesView:
        return self.store.view(self.module.name if self.module else None)

    def use(self, sources: Sources) -> dict[str, SectionConfig]:
        """Raises, and changes nothing, if the global config values or the module's are invalid."""
        configured, shown = resolve(sources, self.store.sections, {}).sections, dict.fromkeys([GLOBAL, self.name])
        if problems := [problem for name in shown if (problem := configured[name].problem)]:
            raise OperatorError("; ".join(problems))
        for name in shown:
            self.store.put(name, self.store.sections[name].with_config(configured[name].layers))
        self.sources = sources
        return configured

    def patch_config(self, operations: Sequence[Operation], hook: str) -> None:
        section = self.store.sections[self.name]
        config_map, secret = dict(self.sources.config_map), dict(self.sources.secret)
        for source, content in route_config_patch(self.sources, self.name, section, operations, hook).items():
            if source == SECRET:
                secret[section.key] = yamlio.dump(content).encode()
            else:
                config_map[section.key] = yamlio.dump(content)
        self.use(Sources(config_map, {}, secret))
