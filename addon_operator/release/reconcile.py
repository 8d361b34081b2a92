"""Brings one release to what its inputs ask for, from whatever state it is in: observe, decide, act."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from addon_operator.chart import werf
from addon_operator.chart.helm import HelmFailed
from addon_operator.chart.manifests import Manifest, ref_of
from addon_operator.chart.renderer import Renderer
from addon_operator.release import wait
from addon_operator.release.attempt import Attempt, Request, flag
from addon_operator.release.change import Change
from addon_operator.release.comparison import Comparison, Renders, compare, is_as_noted
from addon_operator.release.decision import Decision, Need, Situation, decide
from addon_operator.release.helm_tests import run_tests
from addon_operator.release.live import for_each, get_live, located, patch_metadata
from addon_operator.release.records import DELETE_DATA, DIGEST, GO_CHECKSUM, NAMED, UNCHECKED, UNPROVEN, Records
from addon_operator.release.rollback import roll_back, stay_rolled_back
from addon_operator.release.state import Release
from addon_operator.release.upgrade import upgrade
from addon_operator.release.writer import Refused, Writer


class Outcome(NamedTuple):
    decision: Decision
    change: Change | None = None  # if helm has run


async def apply(writer: Writer, renderer: Renderer, request: Request, *, nelm: bool = False) -> Outcome:
    """The release's history must be current. With `nelm`, a chart that only nelm would deploy rightly is refused."""
    inputs, release, discovery = request.inputs, writer.release, writer.api.discovery
    served = await (discovery.refresh() if inputs.asks_for_apis else discovery.served())
    renders = Renders(renderer, inputs, served, lambda: writer.progress.timed("template"))
    attempt = Attempt(writer, renderer, renders, request, release.from_go)
    with writer.progress.timed("check-upgrade"):
        decision, comparison = await examine(writer.records, release, renders, request)
    need, change = decision.need, None
    if need is Need.REFUSE:
        raise Refused(decision.reason)
    try:
        if need is Need.STAY_ROLLED_BACK:
            await stay_rolled_back(attempt)
        elif need in (Need.INSTALL, Need.UPGRADE):
            if nelm and (ignored := werf.not_honoured((await attempt.renders.first()).objects)):
                raise Refused(f"USE_NELM is set, but {ignored}")
            change = await upgrade(attempt, install=need is Need.INSTALL, lasting=comparison.lasting)
        elif need is Need.RELABEL:
            await _relabel(attempt, comparison.rendered or await renders.first())
        elif not release.history[-1].note(NAMED):  # earlier versions of the operator did not note it
            await writer.label({NAMED: inputs.named_digest}, release.history[-1].rejected_because)
        latest = release.history[-1]
        await writer.label({DELETE_DATA: flag(inputs.module.definition.delete_data)}, latest.rejected_because)
        if release.history[-1].note(UNCHECKED):  # an earlier try ended before it got this far
            await writer.check_objects(await writer.records.objects(release.history[-1]))
        await _prove(attempt)
    except (HelmFailed, wait.NotReady) as error:
        if inputs.module.definition.rollback and not (isinstance(error, HelmFailed) and error.is_outage):
            await roll_back(attempt, error)
        raise
    return Outcome(decision, change)


async def examine(
    records: Records, release: Release, renders: Renders, request: Request
) -> tuple[Decision, Comparison]:
    """What the release needs. It renders only if that is needed to tell, and writes nothing."""
    latest, inputs = release.latest, request.inputs
    if latest and latest.owner not in (None, records.owner):
        namespace, name = latest.owner or ("", "")
        reason = f"release {release.key} belongs to the operator in {namespace} with the ConfigMap {name}"
        return Decision(Need.REFUSE, reason), Comparison([])
    foreign, absent, served = release.is_foreign, request.absent, await records.api.discovery.served()
    if foreign:  # auto-heal goes by our labels, which its objects do not have yet
        absent = [ref for ref in absent if not await get_live(records.api, ref)]
    seen = Situation(
        release.history,
        renders.digest,
        foreign=foreign,
        adopt=inputs.module.definition.adopt,
        forced=request.forced,
        calls_lookup=inputs.calls_lookup,
        absent=[located(served, ref) for ref in absent],
    )
    if (decision := decide(seen)).need is not Need.COMPARE:
        return decision, Comparison([])
    assert latest
    if is_as_noted(rendered := await renders.first(), latest):
        comparison = Comparison([], rendered=rendered)
    else:
        comparison = await compare(records.api, renders, latest, await records.manifest(latest), foreign=foreign)
    return decide(replace(seen, differing=[located(served, ref) for ref in comparison.differing])), comparison


async def _relabel(attempt: Attempt, rendered: Manifest) -> None:
    writer, latest = attempt.writer, attempt.writer.release.history[-1]
    if writer.release.is_foreign:  # an upgrade would add the labels too, but would also run the chart's hooks
        transform = attempt.request.inputs.transform
        objects = transform.apply((await writer.records.manifest(latest)).text).objects
        labels = {"labels": dict(transform.labels)}
        await for_each(objects, lambda object: patch_metadata(writer.api, ref_of(object, latest.namespace), labels))
        writer.release.history[-1] = await writer.records.rewrite(latest, objects)  # so that a rollback keeps them
    if not latest.note(DIGEST):
        writer.progress.taking_as_it_is(latest)
    kept = {note: latest.note(note) for note in (UNCHECKED, UNPROVEN)}
    # The Go operator's checksum stays, so that it would not upgrade either if it came back.
    kept[GO_CHECKSUM] = latest.labels.get(GO_CHECKSUM, rendered.checksum)
    await writer.label(attempt.labels(latest.revision, rendered) | kept)


async def _prove(attempt: Attempt) -> None:
    """Waits for the workloads and runs the chart's tests, as far as module.yaml asks."""
    writer, request = attempt.writer, attempt.request
    definition, latest = request.inputs.module.definition, writer.release.history[-1]
    deployed = await writer.release.read(keep_objects=definition.drift != "ignore")
    if deployed and definition.wait:
        deadline = (
            request.deadline(latest) if request.deadline else asyncio.get_running_loop().time() + definition.timeout
        )
        await wait.wait(
            writer.api,
            deployed.awaited,
            definition.health_checks,
            latest.created,
            deadline,
            request.superseded,
            writer.progress.waiting_for,
        )
    if latest.note(UNPROVEN):
        if definition.test:
            await run_tests(writer, definition.timeout, request.superseded)
        await writer.label({UNPROVEN: ""})
