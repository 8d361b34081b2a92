"""From a module and its values to what helm is given, and to manifests. Nothing here changes a cluster."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from addon_operator.chart import dependencies, helm4_dry_run, helm4_newlines, patching
from addon_operator.chart.encrypted import encryption_of, may_be_encrypted
from addon_operator.chart.files import Chart, read_module_chart, whole_lines
from addon_operator.chart.helm import Helm, HelmFailed
from addon_operator.chart.inputs import Inputs, ReleaseKey
from addon_operator.chart.manifests import Manifest, documents
from addon_operator.chart.transform import Transform
from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.documents.paths import Steps
from addon_operator.errors import InvalidInput
from addon_operator.filters.pool import FilterError, Filters
from addon_operator.modules.catalog import Module
from addon_operator.modules.definition import holder_of
from addon_operator.settings import Settings

if TYPE_CHECKING:  # the client takes longer to import than an offline render takes to run
    from addon_operator.kube.discovery import Served

T = TypeVar("T")

_LARGE = 100_000  # bytes of YAML or of files; more than this is handled in a thread


class MappingFailed(InvalidInput):
    """`chart.values` is a valid program, but fails on these values."""


class Encrypted(InvalidInput):
    """The chart renders ciphertext."""


async def off_loop(size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if size > _LARGE else work()


class Renderer:
    def __init__(self, settings: Settings, helm: Helm, filters: Filters, chart_cache: Path) -> None:
        self.helm, self.transform = helm, Transform(dict(settings.extra_labels), settings.namespace)
        self._settings, self._filters, self._chart_cache = settings, filters, chart_cache

    async def chart(self, module: Module) -> Chart:
        def unpacked(chart: Chart) -> Chart:
            _ = chart.subcharts  # here, off the loop
            return chart

        def read() -> Chart:
            chart = read_module_chart(module)
            if module.revision:
                module.revision.check()
            return unpacked(chart)

        own = await asyncio.to_thread(read)
        whole = await dependencies.complete(own, self.helm, self._chart_cache)
        return own if whole is own else await asyncio.to_thread(unpacked, whole)

    async def inputs(
        self,
        module: Module,
        values: Mapping[str, Json],
        enabled: list[str] | None,
        release: ReleaseKey,
        secrets: frozenset[Steps] = frozenset(),
    ) -> Inputs:
        """`values` has `global`, the module's section and perhaps `public`. `enabled` names the enabled modules."""
        chart = await self.chart(module)
        mapping = module.definition.chart_values
        whole = {**values, "global": ({} if enabled is None else {"enabledModules": enabled}) | values["global"]}
        if chart.mentions(rb"enabledModules") or "enabledModules" in (mapping or ""):
            values = whole
        is_read = any(isinstance(p.change, str) and "$values" in p.change for p in module.definition.patches)
        mapped = await self._mapped(module, values)
        return Inputs(release, module, chart, mapped, self.transform, secrets, whole if is_read else None)

    async def _mapped(self, module: Module, values: Mapping[str, Json]) -> dict[str, Json]:
        mapping = module.definition.chart_values
        if mapping is None and module.definition.chart_path is None:
            return dict(values)
        if mapping is None:
            own: dict[str, Json] = values[module.key]
            return own | {"global": values["global"] | (own.get("global") or {})}
        failure, source = InvalidInput, holder_of(module.definition.files, ("chart", "values")).source
        try:
            await self._filters.check(mapping)
            failure = MappingFailed
            mapped = await self._filters.apply_one(mapping, dict(values))
        except FilterError as error:
            raise failure(source, f"chart.values: {error}") from None
        if not isinstance(mapped, dict):
            raise MappingFailed(source, f"chart.values must give one object, but gave {jsonio.kind_of(mapped)}")
        return mapped

    @asynccontextmanager
    async def staged(self, inputs: Inputs) -> AsyncIterator[tuple[Path, list[str]]]:
        """A temporary directory, and the arguments that name the release, its chart and its values."""
        folder = Path(tempfile.mkdtemp(dir=self.helm.scratch, prefix="chart-"))
        size = sum(len(content) + 2000 for content in inputs.chart.files.values())
        try:
            await off_loop(size, lambda: inputs.chart.write(folder / "chart", with_crds=inputs.reads_crds))
            (folder / "values.json").write_bytes(whole_lines(inputs.values_json))
            namespace, name = inputs.release
            yield (
                folder,
                [name, f"{folder}/chart", f"--namespace={namespace}", f"--values={folder}/values.json"],
            )
        except HelmFailed as error:
            message, said = (text.replace(f"{folder}/chart", inputs.chart.source) for text in (str(error), error.said))
            added = (path for name, path in inputs.chart.added_from.items() if f"/{name}" in said)
            raise HelmFailed(f"{next(added, inputs.chart.source)}: {message}", error.stdout, said) from None
        finally:
            if not self._settings.keep_tmp_files:
                shutil.rmtree(folder, ignore_errors=True)

    async def render(self, inputs: Inputs, served: "Served | None", *, debug: bool = False) -> Manifest:
        """The objects of an upgrade. The text leaves out Helm's hooks. With no `served` there is no cluster."""
        flags = ["--is-upgrade", "--skip-crds", *(["--debug"] if debug else [])]
        if served and (inputs.calls_lookup or inputs.asks_for_apis):
            # Told of APIs by a flag, helm would add every one that it has ever heard of.
            validate = ["--validate"] if await self.helm.major() < 4 else []
            flags += ["--dry-run=server", "--take-ownership", "--disable-openapi-validation", *validate]
        elif served:
            flags.append(f"--kube-version={served.version}")
        async with self.staged(inputs) as (_, release):
            text = await self.helm.run(["template", *release, *flags], timeout=300)
        text = helm4_newlines.as_helm_3(text)
        patched, unpatched = await self.patched(inputs, text)

        def parsed() -> Manifest:
            manifest = inputs.transform.apply(patched, hooks=False)
            for object in (*manifest.objects, *manifest.hooks) if may_be_encrypted(patched) else ():
                if problem := encryption_of(object):
                    raise Encrypted(inputs.chart.source, problem)
            return replace(manifest, as_rendered=text, unpatched=unpatched)

        return await off_loop(len(text), parsed)

    async def patched(self, inputs: Inputs, text: str, model: Manifest | None = None) -> tuple[str, Manifest | None]:
        """Helm's output after `release.patches`, and its objects before them. `model` is those of an earlier call."""
        if not inputs.module.definition.patches:
            return text, None
        parsed = await off_loop(len(text), lambda: list(documents(text)))
        before = await off_loop(len(text), lambda: patching.objects_to_patch(parsed, model))
        after = await patching.Patcher(inputs, self._filters, self.helm.scratch).apply(before)
        return await off_loop(len(text), lambda: patching.with_objects(parsed, after)), Manifest("", before)

    async def unspoilt(self, inputs: Inputs, rendered: Manifest, command: Sequence[str]) -> str | None:
        """What the post-renderer of this command is to take in place of its input, if Helm 4 may spoil that."""
        unseen = command[0] == "install" and inputs.tells_install_from_upgrade  # `rendered` is of an upgrade
        if await self.helm.major() < 4 or not (unseen or helm4_dry_run.would_be_spoilt(rendered.as_rendered)):
            return None
        may_differ = unseen or inputs.reads_revision
        text = await helm4_dry_run.manifest_of(self.helm, command) if may_differ else rendered.as_rendered
        return await off_loop(len(text), lambda: helm4_dry_run.for_post_renderer(text))
