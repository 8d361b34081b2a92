"""`module lint`: every problem that can be found with no cluster, all at once."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from addon_operator.authoring.lint.chart import lint_chart
from addon_operator.authoring.lint.findings import Finding, Severity, findings_of
from addon_operator.authoring.lint.hooks import lint_hooks, lint_script
from addon_operator.authoring.lint.values import lint_keys, lint_public, lint_static_values
from addon_operator.errors import InvalidInput, OperatorError
from addon_operator.helm.chart.crd_files import read_crds
from addon_operator.helm.render.renderer import Renderer
from addon_operator.modules.catalog import Catalog, Module, discover
from addon_operator.modules.loading import load_module
from addon_operator.offline.config_files import read_config_files
from addon_operator.offline.render import open_renderer
from addon_operator.offline.sandbox import Sandbox
from addon_operator.offline.values import OfflineValues
from addon_operator.settings import Settings
from addon_operator.values.config_layers import Sources

_CONFIG_SECONDS = 30
_AT_ONCE = 4


@dataclass(frozen=True)
class Report:
    modules: list[str]
    findings: list[Finding]

    def count(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)


async def lint(settings: Settings, names: Sequence[str] = (), config_files: Sequence[Path] = ()) -> Report:
    """The named modules; or else all of them, the files that they share, and the global hooks."""
    settings = replace(settings, hook_timeout=min(settings.hook_timeout or _CONFIG_SECONDS, _CONFIG_SECONDS))
    catalog, findings = _read(settings)
    sources = read_config_files(config_files, settings.config_map).sources
    chosen = [catalog.find(name) for name in dict.fromkeys(names)] or list(catalog.modules)
    if not chosen and not findings and not settings.global_hooks_dir.is_dir():
        raise OperatorError(f"there are no modules in {':'.join(map(str, settings.modules_dirs))}; see --modules-dir")
    findings += [found for found in _ignored_files(catalog) if not names or found.module in names]

    async with AsyncExitStack() as stack:
        sandbox = Sandbox(settings, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="addon-operator-"))))
        stack.push_async_callback(sandbox.filters.close)
        renderer = None
        if charts := [module for module in chosen if module.chart]:
            try:
                found = await stack.enter_async_context(open_renderer(settings))
                await found.helm.major()
                renderer = found
            except OperatorError as error:
                findings.append(Finding("error", str(charts[0].chart), None, f"charts are not checked: {error}"))
        slots = asyncio.Semaphore(_AT_ONCE)

        async def one(module: Module) -> list[Finding]:
            async with slots:
                found = await _lint_module(module, catalog, sources, sandbox, renderer)
            return [replace(finding, module=module.name) for finding in found]

        for more in await asyncio.gather(*map(one, chosen)):
            findings += more
        if not names:
            findings += await _guarded(lint_hooks(sandbox, settings.global_hooks_dir, None), settings.global_hooks_dir)
            findings += lint_static_values(catalog.global_section)
            for directory in settings.modules_dirs:
                findings += lint_keys(directory, [module.key for module in catalog.modules], is_common=True)

    # One misspelt key can be found twice, and the error says more than the warning.
    errors = {(found.file, found.line) for found in findings if found.severity == "error" and found.line}
    kept = [found for found in findings if found.severity == "error" or (found.file, found.line) not in errors]
    ordered = sorted(dict.fromkeys(kept), key=lambda found: (found.file, found.line or 0))
    return Report([module.name for module in chosen], [_from_here(found) for found in ordered])


async def _lint_module(
    module: Module, catalog: Catalog, sources: Sources, sandbox: Sandbox, renderer: Renderer | None
) -> list[Finding]:
    settings = sandbox.settings
    findings = [finding for problem in module.problems for finding in findings_of(problem, module.path)]
    findings += await _guarded(lint_hooks(sandbox, module.path, module.name), module.path)
    findings += await lint_script(module.script) if module.script else []
    findings += lint_keys(module.path, [module.key], is_common=False)
    findings += lint_static_values(module.section)
    findings += lint_public(module, catalog.modules)

    async def release() -> list[Finding]:
        if not module.chart:
            read_crds(module, None, {}, settings)
        if not module.chart or not renderer:
            return []
        values = OfflineValues(settings, catalog, replace(module, problems=()), sources)
        return await lint_chart(renderer, settings, module, values.view, values.store.enabled)

    return findings + await _guarded(release(), module.path)


async def _guarded(check: Awaitable[list[Finding]], path: Path) -> list[Finding]:
    try:
        return await check
    except (OperatorError, OSError) as error:
        return findings_of(error, path)


def _read(settings: Settings) -> tuple[Catalog, list[Finding]]:
    """After a fault that would stop the operator, each module is still checked, without the shared files."""
    try:
        return discover(settings), []
    except InvalidInput as error:
        loaded = []
        for directory in settings.modules_dirs:
            with suppress(OSError):
                folders = [path for path in sorted(directory.iterdir()) if not path.name.startswith((".", "__"))]
                loaded += [load_module(folder, settings) for folder in folders if folder.is_dir()]
        warnings = tuple(warning for _, said in loaded for warning in said)
        return Catalog(tuple(module for module, _ in loaded), warnings=warnings), findings_of(error, Path())


def _ignored_files(catalog: Catalog) -> Iterator[Finding]:
    """Of discovery's warnings, only one about a stray file beside the modules is harmless."""
    for warning in catalog.warnings:
        owner = next((module.name for module in catalog.modules if module.path in Path(warning.source).parents), None)
        is_stray = owner is None and os.path.isfile(warning.source)
        yield Finding("warning" if is_stray else "error", warning.source, warning.line, warning.problem, owner)


def _from_here(finding: Finding) -> Finding:
    here = os.path.join(os.getcwd(), "")
    return replace(finding, file=finding.file.removeprefix(here) if here != "/" else finding.file)
