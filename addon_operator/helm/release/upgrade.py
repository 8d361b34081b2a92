"""Installs and upgrades a release, also from the wreckage of an earlier try."""

import re
from collections.abc import Collection

from addon_operator import logs
from addon_operator.helm.program import HelmFailed
from addon_operator.helm.release import leftovers, removed_apis
from addon_operator.helm.release.attempt import Attempt
from addon_operator.helm.release.decision import unfinished_revisions
from addon_operator.helm.release.records import GO_CHECKSUM, RENDERED, UNPROVEN
from addon_operator.helm.render import helm4_newlines, manifests
from addon_operator.helm.render.postrender import post_renderer
from addon_operator.helm.render.renderer import off_loop
from addon_operator.kube.api import Api, ApiError
from addon_operator.kube.discovery import NAMESPACES

log = logs.logger("helm")


class _Unchanged(Exception):
    """Stops helm in its post-renderer: the manifest, whose checksum is the argument, is the deployed one."""


class _NeedsRender(Exception):
    """Stops helm in its post-renderer: the manifest cannot be mended without a plain render."""


async def upgrade_if_different(attempt: Attempt, *, change_is_likely: bool) -> None:
    latest = attempt.history[-1]
    known = {(await attempt.read()).checksum, latest.note(RENDERED)} - {""}
    rendered = ""
    # An upgrade renders anyway, so a render of our own only pays if it is likely to spare the upgrade.
    if not change_is_likely or await _needs_render_first(attempt):
        rendered = (await attempt.render()).checksum
    if rendered not in known:
        try:
            await upgrade(attempt, unless=known)
            return
        except _Unchanged as unchanged:
            (rendered,) = unchanged.args
    # The Go operator's checksum stays, so that it would not upgrade either if it came back.
    kept = {GO_CHECKSUM: latest.labels.get(GO_CHECKSUM, rendered)}
    await attempt.label(attempt.labels(latest.revision, rendered, bool(latest.note(UNPROVEN))) | kept)


async def recover(attempt: Attempt) -> None:
    """Leftovers go before the record that names them, so that dying here loses track of nothing."""
    api, records, place = attempt.api, attempt.records, attempt.place
    wanted = (await attempt.render()).objects
    whole, wrecked = unfinished_revisions(attempt.history)
    before = await records.objects(whole) if whole else []
    partial = [object for record in wrecked for object in await records.objects(record)]
    await leftovers.delete_objects(api, place, partial, [*wanted, *before])
    while attempt.history and (latest := attempt.history[-1]).interrupted:
        log.warn(f"Revision {latest.revision} was left {latest.status}; starting it again")
        await records.delete(attempt.history.pop())
    await upgrade(attempt)
    if partial:
        await leftovers.revert_fields(api, place, partial, before, await records.objects(attempt.history[-1]))


async def upgrade(attempt: Attempt, unless: Collection[str] = ()) -> None:
    """Raises _Unchanged, before anything is written, if the manifest has one of those checksums."""
    api, records, history = attempt.api, attempt.records, attempt.history
    rendered = (await attempt.render()).checksum if attempt.plain or await _needs_render_first(attempt) else ""
    if not history and attempt.place.namespace != records.owner[0]:
        await _create_namespace(api, attempt.place.namespace)
    revision = history[-1].revision + 1 if history else 1
    labels = attempt.labels(revision, rendered, attempt.definition.wait)
    labels[GO_CHECKSUM] = rendered or attempt.digest[:32]
    try:
        await _run_helm(attempt, labels, unless)
    except _NeedsRender:
        await attempt.render()
        await upgrade(attempt, unless)
        return
    except HelmFailed as error:
        if "from current release manifest" not in str(error):
            raise
        current = next((record for record in reversed(history) if record.status == "deployed"), history[-1])
        objects = await records.objects(current)
        if (served := await removed_apis.moved(api, attempt.place, objects)) == objects:
            raise
        await records.rewrite(current, served)
        await _run_helm(attempt, labels, ())
    await attempt.confirm(revision)
    log.info(f"Release {attempt.place} is at revision {attempt.history[-1].revision}")
    if any(ref.kind in ("CustomResourceDefinition", "APIService") for ref in (await attempt.read()).refs):
        await api.discovery.refresh()


async def _needs_render_first(attempt: Attempt) -> bool:
    if attempt.inputs.knows_its_revision:
        return True
    return await attempt.helm.major() >= 4 and attempt.inputs.chart.mentions(helm4_newlines.BLOCK.encode())


async def _run_helm(attempt: Attempt, labels: dict[str, str], unless: Collection[str]) -> None:
    inputs, helm = attempt.inputs, attempt.helm
    trims_texts = await helm.major() >= 4

    def stamp(text: str) -> str:
        if not (trims_texts and re.search(helm4_newlines.AFFECTED, text)):
            stamped = manifests.stamp(text, inputs.stamp)
        elif attempt.plain:
            stamped = manifests.stamp(text, inputs.stamp, mend=helm4_newlines.mender(attempt.plain))
        else:
            raise _NeedsRender
        if unless and stamped.checksum in unless:
            raise _Unchanged(stamped.checksum)
        return stamped.text

    command, *flags = _command(attempt)
    flags += ["--take-ownership", "--skip-crds", "--disable-openapi-validation"]
    flags.append("--labels=" + ",".join(f"{key}={value}" for key, value in labels.items()))
    async with (
        attempt.renderer.staged(inputs) as (folder, release),
        post_renderer(helm, folder, lambda text: off_loop(len(text), lambda: stamp(text))) as piped,
    ):
        with attempt.caller.timed("upgrade"):
            await helm.change(command, attempt.place.namespace, *release, *flags, *piped)


def _command(attempt: Attempt) -> list[str]:
    """`--install` and a history limit each cost helm a listing, so they are given only where they matter."""
    if not (history := attempt.history):
        return ["install"]
    limit = attempt.helm.history_max if attempt.helm.prunes(len(history)) else 0
    again = ["--install"] if history[-1].status == "uninstalled" else []
    return ["upgrade", "--reset-values", f"--history-max={limit}", *again]


async def _create_namespace(api: Api, name: str) -> None:
    try:
        await api.create(NAMESPACES, {"metadata": {"name": name}})
    except ApiError as error:
        if error.status not in (403, 409):  # without the right it may still exist; helm says if not
            raise
