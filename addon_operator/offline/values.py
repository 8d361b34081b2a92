"""A module's values from the files alone, with no cluster and no hooks."""

from collections.abc import Mapping
from pathlib import Path

from addon_operator.documents import yamlio
from addon_operator.errors import InvalidInput, InvalidInputs, OperatorError
from addon_operator.modules.catalog import Catalog, Module, discover
from addon_operator.modules.enabling import by_flags
from addon_operator.settings import Settings
from addon_operator.values.config_layers import Sources, resolve
from addon_operator.values.sections import Section
from addon_operator.values.view import ValuesView

NAMESPACE = "default"


def read_config_map(file: Path) -> dict[str, str]:
    """The data of a ConfigMap's manifest."""
    manifest = yamlio.load_map(file.read_bytes(), str(file))
    if manifest.get("kind") != "ConfigMap" or not isinstance(data := manifest.get("data") or {}, dict):
        raise InvalidInput(file, "expected a manifest with `kind: ConfigMap` and the sections under `data`")
    return {key: value if isinstance(value, str) else yamlio.dump(value) for key, value in data.items()}


def load(settings: Settings, name: str, config_map_file: Path | None) -> tuple[Module, ValuesView, list[str]]:
    """The module of that name, and its `view_of`."""
    catalog = discover(settings)
    module = catalog.find(name)
    return module, *view_of(settings, catalog, module, read_config_map(config_map_file) if config_map_file else {})


def view_of(
    settings: Settings, catalog: Catalog, module: Module, config_map: Mapping[str, str]
) -> tuple[ValuesView, list[str]]:
    """The module's values, and the modules that flags enable. The module itself counts as enabled."""
    if module.problems:
        raise InvalidInputs(list(module.problems))
    sections = {"global": catalog.global_section} | {m.name: m.section for m in catalog.modules}
    configured = resolve(Sources(config_map, {}, {}), sections, {}).sections
    for name in ("global", module.name):
        if problem := configured[name].problem:
            raise OperatorError(problem)
    enabled = [
        m
        for m in catalog.modules
        if m is module or by_flags(m, None, configured[m.name].enabled, settings.extenders).on
    ]
    namespaces = {m.name: m.definition.namespace or settings.namespace or NAMESPACE for m in enabled}
    view = ValuesView(
        catalog.global_section.with_config(configured["global"].layers),
        module.section.with_config(configured[module.name].layers),
        Section("public"),
        namespaces if any(m.definition.namespace for m in catalog.modules) else None,
    )
    return view, [m.name for m in enabled]
