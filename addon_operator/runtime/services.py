"""Opens the clients, programs and stores that operator.py hands to the other parts."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from addon_operator import logs
from addon_operator.chart.helm import Helm
from addon_operator.chart.renderer import Renderer
from addon_operator.filters.pool import Filters
from addon_operator.hooks.execution import Executor
from addon_operator.hooks.loading import Loader
from addon_operator.hooks.monitors import Sources
from addon_operator.hooks.outputs.metrics import HookMetrics
from addon_operator.kube.api import Api
from addon_operator.kube.watches import Watches
from addon_operator.release.crds import Crds
from addon_operator.release.records import Records
from addon_operator.release.writer import Releases
from addon_operator.runtime.background import Background
from addon_operator.runtime.telemetry.metrics import Metrics
from addon_operator.runtime.telemetry.timeline import Timeline
from addon_operator.scratch import Scratch
from addon_operator.settings import Settings
from addon_operator.values.store import ValuesStore


@dataclass(frozen=True)
class Services:
    settings: Settings
    scratch: Scratch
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
    may_write: Callable[[], Awaitable[None]]  # returns while this operator holds the Lease


@asynccontextmanager
async def open_services(
    settings: Settings, connected: Api, metrics: Metrics, may_write: Callable[[], Awaitable[None]]
) -> AsyncIterator[Services]:
    api = connected.limited(settings.kube_qps, settings.kube_burst)
    watches, filters, background, values = Watches(api), Filters(), Background(), ValuesStore()
    logs.mask_with(values.masker.json)
    with Scratch(settings) as scratch:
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
                HookMetrics(values.masker.text),
                Timeline(),
                background,
                may_write,
            )
        finally:
            await background.close()
            await watches.close()
            await filters.close()
