"""Brings one release to what its inputs ask for, from whatever state it is in, or uninstalls it."""

from collections.abc import Sequence
from dataclasses import dataclass

from addon_operator import logs
from addon_operator.errors import OperatorError
from addon_operator.helm.program import HelmFailed
from addon_operator.helm.release import leftovers, removed_apis
from addon_operator.helm.release import wait as readiness
from addon_operator.helm.release.attempt import Attempt, Caller
from addon_operator.helm.release.decision import Need, need, unfinished_revisions
from addon_operator.helm.release.records import UNPROVEN, Record, Records
from addon_operator.helm.release.rollback import roll_back, stay_rolled_back
from addon_operator.helm.release.upgrade import recover, upgrade, upgrade_if_different
from addon_operator.helm.render import manifests
from addon_operator.helm.render.inputs import Inputs, ReleaseKey
from addon_operator.helm.render.renderer import Renderer
from addon_operator.kube.api import Api
from addon_operator.kube.health import NotReady

log = logs.logger("helm")


@dataclass(frozen=True)
class Releases:
    api: Api
    renderer: Renderer
    records: Records

    async def history(self, place: ReleaseKey) -> list[Record]:
        """Raises if the release is another operator's."""
        history = await self.records.likely_history(place)
        if history and history[-1].owner not in (None, self.records.owner):
            namespace, name = history[-1].owner or ("", "")
            raise OperatorError(f"release {place} belongs to the operator in {namespace} with the ConfigMap {name}")
        return history

    async def apply(
        self, inputs: Inputs, history: Sequence[Record], caller: Caller, *, forced: bool, change_is_likely: bool = False
    ) -> None:
        discovery = self.api.discovery
        served = await (discovery.refresh() if inputs.asks_for_apis else discovery.served())
        attempt = Attempt(self.api, self.renderer, self.records, inputs, served, list(history), caller)
        with caller.timed("check-upgrade"):
            latest = history[-1] if history else None
            needed = need(latest, attempt.digest, calls_lookup=inputs.calls_lookup, forced=forced)
            is_deployed = latest is not None and latest.status == "deployed"
            absent = is_deployed and await caller.any_absent(await attempt.read())
        try:
            if needed is Need.STAY_ROLLED_BACK:
                await stay_rolled_back(attempt, heal=absent)
            elif needed is Need.RECOVER:
                await recover(attempt)
            elif needed in (Need.INSTALL, Need.UPGRADE) or absent:
                await upgrade(attempt)
            elif needed is Need.COMPARE:
                await upgrade_if_different(attempt, change_is_likely=change_is_likely)
            await _await_workloads(attempt)
        except (HelmFailed, NotReady) as error:
            if attempt.definition.rollback:
                await roll_back(attempt, error)
            raise

    async def uninstall(self, history: Sequence[Record]) -> None:
        place = history[-1].place
        await self._prepare_to_uninstall(history)
        log.info(f"Uninstalling release {place}")
        try:
            await self.renderer.helm.change("uninstall", place.namespace, place.name)
        except HelmFailed:
            if await self.records.history(place):  # a chart that deletes its namespace takes the records along
                raise
        else:
            if await self.records.history(place):
                raise HelmFailed(f"helm uninstall left the records of release {place} behind")

    async def _prepare_to_uninstall(self, history: Sequence[Record]) -> None:
        """Helm deletes what the last record lists: not what only earlier ones have, and whoever owns it now."""
        latest, own_namespace = history[-1], self.records.owner[0]
        listed = await self.records.objects(latest)
        objects = await removed_apis.moved(self.api, latest.place, listed)
        whole, wrecked = unfinished_revisions(history)
        for record in filter(None, (whole, *wrecked)):
            if record is not latest:
                await leftovers.delete_objects(self.api, latest.place, await self.records.objects(record), objects)
        if adopted := await leftovers.adopted_by_others(self.api, latest.place, objects):
            log.warn(f"{len(adopted)} objects of release {latest.place} stay, as other releases have adopted them")
            objects = [object for object in objects if object not in adopted]
        if manifests.exposes(objects, own_namespace):
            objects = [*map(manifests.Stamp({}, own_namespace).apply, objects)]
        if objects != listed:
            await self.records.rewrite(latest, objects)


async def _await_workloads(attempt: Attempt) -> None:
    caller = attempt.caller
    if attempt.definition.wait and not attempt.inputs.maintenance:
        deadline = caller.deadline(attempt.history[-1], attempt.definition.timeout)
        refs, since = (await attempt.read()).refs, attempt.history[-1].created
        await readiness.wait(attempt.api, refs, since, deadline, caller.superseded, caller.waiting_for)
    if attempt.history[-1].note(UNPROVEN):
        await attempt.label({UNPROVEN: ""})
