"""Installs or upgrades a release: works out the change, passes it through the gate, and has Helm carry it out."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from addon_operator import logs
from addon_operator.chart.helm import HelmFailed
from addon_operator.chart.inputs import Inputs
from addon_operator.chart.manifests import ref_of
from addon_operator.chart.patching import PatchFailed
from addon_operator.chart.postrender import post_renderer
from addon_operator.documents.jsonio import Json
from addon_operator.documents.paths import differing
from addon_operator.kube.api import ApiError
from addon_operator.kube.discovery import NAMESPACES
from addon_operator.release import recover, removed_apis
from addon_operator.release.attempt import Attempt, flag
from addon_operator.release.change import Action, Change
from addon_operator.release.comparison import settled
from addon_operator.release.contents import ChartVersion
from addon_operator.release.decision import earlier_tries, unfinished_revisions
from addon_operator.release.dry_run import foresee
from addon_operator.release.facts import CREATED_FOR, NAMESPACE, ObjectFacts
from addon_operator.release.gate import Why
from addon_operator.release.live import patch_metadata
from addon_operator.release.observe import Recorded
from addon_operator.release.outdated_hooks import OutdatedHooks
from addon_operator.release.progress import NewRevision
from addon_operator.release.records import GO_CHECKSUM, RENDERED, UNCHECKED, UNPROVEN
from addon_operator.release.rewriter import Rewriter
from addon_operator.release.shields import Shield
from addon_operator.release.wait import Superseded
from addon_operator.release.writer import Writer

log = logs.logger("helm")


async def upgrade(attempt: Attempt, *, install: bool, lasting: Sequence[Json] = ()) -> Change:
    """`lasting` are objects to be given to Helm in place of those that it renders."""
    writer, release = attempt.writer, attempt.writer.release
    rendered = await attempt.renders.first()
    given = await _least_inputs(attempt)
    recorded, observer = await Recorded.read(writer.records, release.history), writer.observer()
    rewriter = Rewriter(attempt, recorded, rendered, lasting)
    facts = await foresee(
        writer.api, observer, recorded, rewriter.planned, install=install, forced=attempt.request.forced
    )
    change = rewriter.expect(facts)
    new = await _described(writer, given, change, install=install)
    if attempt.request.is_frozen():
        raise Superseded

    async with writer.shields.for_helm() as shield:
        change = rewriter.change = await writer.protect(change, facts, Why.DROPPED, shield)
        await recover.unlock(writer)
        await recover.delete_leftovers(
            writer, change, [] if install else await _prepare_record(writer, recorded, facts)
        )
        await writer.clear_the_way(change, facts)
        if install and release.key.namespace != writer.rules.own_namespace:
            await _create_namespace(writer)
        with writer.progress.making(new):
            await _run_helm(attempt, given, rewriter, shield, install=install)
    latest = release.history[-1]
    log.info(f"Release {release.key} is at revision {latest.revision}")
    if rewriter.has_live_values:  # they must enter no checksum, nor pass for the chart's own
        release.history[-1], release.deployed = await writer.records.rewrite(latest, rewriter.objects), None
    if any(object.get("kind") in ("CustomResourceDefinition", "APIService") for object in rewriter.objects):
        await writer.api.discovery.refresh()
    await recover.revert_fields(writer, recorded, rewriter.objects)
    for made in rewriter.change.of(Action.CREATE):
        if made.facts.kind == NAMESPACE:
            await patch_metadata(writer.api, made.ref, {"annotations": {CREATED_FOR: str(release.key)}})
    if latest.note(UNCHECKED):
        await writer.check_objects(rewriter.objects)
    with suppress(HelmFailed, PatchFailed):  # the revision stands; the next run renders again, and says what is wrong
        if not lasting and (now := await settled(writer.api, attempt.renders, rewriter.objects)):
            await writer.label({RENDERED: now.checksum})
    return rewriter.change


async def _described(writer: Writer, given: Inputs, change: Change, *, install: bool) -> NewRevision:
    former = None if install else unfinished_revisions(writer.release.history)[0]
    before = await writer.records.contents(former) if former else None
    former_chart, changed = (before.chart, differing(before.values, given.values)) if before else (None, [])
    chart = ChartVersion.of(given.chart.yaml("Chart.yaml"))
    command: Literal["install", "upgrade"] = "install" if install else "upgrade"
    return NewRevision(writer.release, command, change, chart, given, former, former_chart, changed)


async def _run_helm(attempt: Attempt, given: Inputs, rewriter: Rewriter, shield: Shield, *, install: bool) -> None:
    writer, history = attempt.writer, attempt.writer.release.history
    rendered = await attempt.renders.first()
    # An install has no limit on its history, and nothing before it is worth returning to.
    tries = unfinished_revisions(history)[1] if install else earlier_tries(history, attempt.renders.digest)
    labels = attempt.labels(history[-1].revision + 1 if history else 1, rendered) | {
        GO_CHECKSUM: rendered.checksum,
        UNCHECKED: flag(rewriter.needs_check),
        UNPROVEN: flag(given.module.definition.wait or given.module.definition.test),
    }
    if install:
        command = ["install", *(["--replace"] if history else [])]
    else:  # a limit costs helm a listing, so it is given only where it matters
        limit = writer.helm.history_max + len(tries) if writer.helm.prunes(len(history) - len(tries)) else 0
        command = ["upgrade", "--reset-values", f"--history-max={limit}"]
    command += ["--take-ownership", "--skip-crds", "--disable-openapi-validation"]
    command.append("--labels=" + ",".join(f"{key}={value}" for key, value in labels.items()))
    async with attempt.renderer.staged(given) as (folder, names):
        unspoilt = await attempt.renderer.unspoilt(given, rendered, [*command, *names])
        async with post_renderer(writer.helm, folder, partial(rewriter, shield=shield, unspoilt=unspoilt)) as piped:
            with writer.progress.timed("upgrade"):
                tidy = partial(recover.drop_tries, writer, tries)
                await writer.run_helm(*command, *names, *piped, is_outdated=OutdatedHooks(attempt), tidy=tidy)


async def _least_inputs(attempt: Attempt) -> Inputs:
    """Whoever may read Secrets in a release's namespace reads its values, so it gets no secret that it does not use."""
    inputs = attempt.request.inputs
    if inputs.release.namespace == attempt.writer.rules.own_namespace:
        return inputs
    if (fewer := inputs.without_unnamed_secrets()) is inputs:
        return inputs
    try:
        without = await attempt.renderer.render(fewer, await attempt.writer.api.discovery.served())
    except (HelmFailed, PatchFailed):
        await attempt.renders.second()  # raises too, unless the missing values were the cause
        return inputs
    return inputs if await attempt.renders.unlike(without) else fewer


async def _prepare_record(writer: Writer, recorded: Recorded, facts: Sequence[ObjectFacts]) -> Sequence[Json]:
    """Returns the objects that Helm will compare with, after moving them to APIs that are still served."""
    history = writer.release.history
    index = max((i for i, record in enumerate(history) if record.status == "deployed"), default=len(history) - 1)
    objects = recorded.whole if history[index].status == "deployed" else await writer.records.objects(history[index])
    served, namespace = await writer.api.discovery.served(), writer.release.key.namespace
    refs = [ref_of(object, namespace) for object in objects]
    if all(served.find(ref.kind, ref.api_version) for ref in refs) and all(f.live for f in facts if f.recorded):
        return objects
    if (moved := await removed_apis.moved(writer.api, writer.release.key, list(objects))) != objects:
        history[index] = await writer.records.rewrite(history[index], moved)
    return moved


async def _create_namespace(writer: Writer) -> None:
    release = writer.release.key
    try:
        metadata = {"name": release.namespace, "annotations": {CREATED_FOR: str(release)}}
        await writer.api.create(NAMESPACES, {"metadata": metadata})
    except ApiError as error:
        if error.status not in (403, 409):  # without the right it may still exist; helm says if not
            raise
