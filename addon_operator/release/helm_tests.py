"""Runs a chart's Helm tests on the last revision."""

import asyncio

from addon_operator import logs
from addon_operator.chart.manifests import Ref
from addon_operator.release.helm_hooks import HelmHooks
from addon_operator.release.writer import Writer

log = logs.logger("helm")


async def run_tests(writer: Writer, timeout: float, superseded: asyncio.Event) -> None:
    """Raises HelmFailed if one fails, and Superseded if one cannot start and the module's inputs have changed."""

    async def is_outdated(_: Ref) -> bool:
        return superseded.is_set()

    key, revision = writer.release.key, writer.release.history[-1].revision
    hooks = HelmHooks(writer.records, key, revision, writer.progress, is_outdated)
    with writer.progress.timed("test"):
        await hooks.follow(writer.helm.test(key.namespace, key.name, timeout))
    log.info(f"Revision {revision} of release {key} has passed its tests")
