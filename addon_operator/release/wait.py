"""Waits until a release's workloads are ready, and says meanwhile which is not, and why."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from addon_operator import logs
from addon_operator.chart.manifests import Ref
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api
from addon_operator.kube.health import HEALTHY, WORKLOADS, State
from addon_operator.kube.health_checks import check_for, health_under
from addon_operator.modules.definition import HealthCheck
from addon_operator.release.diagnosis import diagnose

_REPORT_SECONDS = 5

log = logs.logger("helm")


class NotReady(OperatorError):
    pass


class Superseded(Exception):
    """The module's inputs have changed or it was paused, so the revision is no longer worth going on with."""


async def wait(
    api: Api,
    refs: Sequence[Ref],
    checks: Sequence[HealthCheck],
    since: str,
    deadline: float,
    stop: asyncio.Event,
    tell: Callable[[str], None],
) -> None:
    """`deadline` is on the loop's clock. Raises NotReady past it, and Superseded when `stop` is set."""
    loop = asyncio.get_running_loop()
    waiting = [ref for ref in refs if (ref.group, ref.kind) in WORKLOADS or check_for((ref.group, ref.kind), checks)]
    told: set[str] = set()
    report_at, pause = 0.0, 0.1
    while True:
        found = {
            ref: await api.get(await api.resource(ref.kind, ref.api_version), ref.namespace, ref.name)
            for ref in waiting
        }
        # A Job with a time to live is deleted when it ends. Anything else comes back with the module's next try.
        if gone := [ref for ref, live in found.items() if not live and ref.kind != "Job"]:
            raise OperatorError(f"{gone[0]} was deleted before it was ready")
        healths = {ref: await health_under(checks, live) for ref, live in found.items() if live}
        failed = [ref for ref, health in healths.items() if health.state is State.DEGRADED]
        if not (waiting := failed or [ref for ref, health in healths.items() if health != HEALTHY]):
            return
        summary = "; ".join(f"{ref} is not ready: {healths[ref].message}" for ref in waiting)
        is_over = bool(failed) or loop.time() >= deadline
        if is_over or summary not in told or loop.time() >= report_at:
            clues = [await diagnose(api, found[ref], since) for ref in waiting[:10]]
            said, output = [line for one in clues for line in one.said], [text for one in clues for text in one.output]
            message = "; ".join([summary, *said[:3]])
            tell(message)
            for line in (summary, *said, *output):
                if line not in told:
                    log.log("info" if line is summary else "warn", f"Waiting: {line}")
            told |= {summary, *said, *output}
            report_at = loop.time() + _REPORT_SECONDS
            if is_over:
                raise NotReady(message if failed else f"not ready in time: {message}")
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), pause)
            raise Superseded
        pause = min(pause * 1.5, 1)
