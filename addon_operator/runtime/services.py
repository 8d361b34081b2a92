"""What every part of the running operator draws on."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from addon_operator import logs
from addon_operator.errors import InvalidInput
from addon_operator.filters.pool import Filters
from addon_operator.helm.crds import Crds
from addon_operator.helm.program import Helm
from addon_operator.helm.release.reconcile import Releases
from addon_operator.helm.release.records import Records
from addon_operator.helm.render.renderer import Renderer
from addon_operator.hooks.execution import Executor
from addon_operator.hooks.loading import Loader
from addon_operator.hooks.monitors import Sources
from addon_operator.hooks.outputs.metrics import HookMetrics
from addon_operator.kube.api import Api
from addon_operator.kube.watches import Watches
from addon_operator.runtime.background import Background
from addon_operator.runtime.telemetry.metrics import Metrics
from addon_operator.runtime.telemetry.timeline import Timeline
from addon_operator.settings import Settings
from addon_operator.values.store import ValuesStore


@dataclass(frozen=True)
class Services:
    settings: Settings
    scratch: Path
    api: Api
    hooks_api: Api  # for object operations, under a rate limit of their own
    healing_api: Api
    watches: Watches
    filters: Filters
    sources: Sources
    executor: Executor
    loader: Loader
    releases: Releases
    crds: Crds
    values: ValuesStore
    metrics: Metrics
    hook_metrics: HookMetrics
    timeline: Timeline
    background: Background


@asynccontextmanager
async def open_services(settings: Settings, connected: Api, metrics: Metrics) -> AsyncIterator[Services]:
    api = connected.limited(settings.kube_qps, settings.kube_burst)
    watches, filters, background, values = Watches(api), Filters(), Background(), ValuesStore()
    logs.mask_with(values.masker.json)
    with _scratch_directory(settings) as scratch:
        executor = Executor(settings, scratch, kubeconfig=api.credentials.kubeconfig)
        helm = Helm(settings, scratch, api.credentials.kubeconfig)
        renderer = Renderer(settings, helm, filters, settings.tmp_dir / "charts")
        try:
            yield Services(
                settings,
                scratch,
                api,
                connected.limited(settings.patcher_qps, settings.patcher_burst, settings.patcher_timeout),
                connected.limited(settings.monitor_qps, settings.monitor_burst),
                watches,
                filters,
                Sources(watches, filters),
                executor,
                Loader(executor, filters),
                Releases(api, renderer, Records(api, settings)),
                Crds(api, settings),
                values,
                metrics,
                HookMetrics(),
                Timeline(),
                background,
            )
        finally:
            await background.close()
            await watches.close()
            await filters.close()


@contextmanager
def _scratch_directory(settings: Settings) -> Iterator[Path]:
    """Private to this process, which locks it. Unlocked ones were left by operators that died, and hold secrets."""
    try:
        settings.tmp_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        for stale in () if settings.keep_tmp_files else settings.tmp_dir.glob("operator-*"):
            with suppress(OSError), _locked(stale):
                shutil.rmtree(stale)
        scratch = Path(tempfile.mkdtemp(prefix="operator-", dir=settings.tmp_dir))
    except OSError as error:
        raise InvalidInput(settings.tmp_dir, f"cannot be used for temporary files: {error.strerror}") from None
    with _locked(scratch):
        try:
            yield scratch
        finally:
            if not settings.keep_tmp_files:
                shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    handle = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)
