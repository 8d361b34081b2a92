"""Warns of drift in a release's objects, or corrects it, as its module.yaml asks."""

from collections.abc import Sequence
from typing import NamedTuple

from addon_operator import logs
from addon_operator.chart.inputs import ReleaseKey
from addon_operator.chart.manifests import Ref
from addon_operator.documents.jsonio import Json, same
from addon_operator.kube.api import Api, Resource
from addon_operator.release.apply import Applier, Rejected
from addon_operator.release.drift import content, differences, real_differences
from addon_operator.release.facts import release_named_by
from addon_operator.runtime.converge.steps import ModuleState
from addon_operator.runtime.telemetry.metrics import Metrics

log = logs.logger("auto-heal")


class Suspect(NamedTuple):
    ref: Ref
    resource: Resource
    wanted: Json
    live: Json
    differences: list[str]


class Drift:
    def __init__(self, state: ModuleState, api: Api, metrics: Metrics) -> None:
        self.uncorrected: dict[Ref, str] = {}  # for the status
        self._state, self._api, self._metrics = state, api, metrics
        self._checked: dict[Ref, Json] = {}  # the content that needs no second look

    def forget(self) -> None:
        self.uncorrected, self._checked = {}, {}

    def suspect(self, ref: Ref, resource: Resource, wanted: Json, live: Json) -> list[Suspect]:
        if same(self._checked.get(ref), content(live)):
            return []
        if found := differences(wanted, live, self._state.module.definition.drift_ignore):
            return [Suspect(ref, resource, wanted, live, found)]
        self._checked[ref] = content(live)
        self.uncorrected.pop(ref, None)
        return []

    async def handle(self, release: ReleaseKey, suspects: Sequence[Suspect]) -> bool:
        """Returns whether anything was corrected."""
        applier = Applier(self._api, release, self._state.module.definition.drift_ignore)
        return any([await self._handle(applier, suspect) for suspect in suspects])

    async def _handle(self, applier: Applier, suspect: Suspect) -> bool:
        ref, wanted, found = suspect.ref, suspect.wanted, suspect.differences
        if not (live := await self._api.get(suspect.resource, ref.namespace, ref.name)):
            return False
        # An object that another release has taken is that one's to correct.
        is_ours = release_named_by(live) in (applier.release, ("", ""))
        corrects = self._state.module.definition.drift == "correct" and is_ours
        self.uncorrected.pop(ref, None)
        try:
            applied = await applier.apply(ref, wanted, [wanted], live, dry_run=True)
            if found := real_differences(found, wanted, live, applied.live):
                if corrects:
                    await applier.apply(ref, wanted, [wanted], live)
                self._metrics.count("modules_drifted_resources_total", self._state.name, str(ref))
                log.warn(_described(ref, found) + ("; corrected" if corrects else ""))
                if corrects:
                    return True
                self.uncorrected[ref] = _described(ref, found)
        except Rejected as error:
            if error.is_outage:
                raise
            self.uncorrected[ref] = f"{_described(ref, found)}, which cannot be undone: {error.reason}"
            log.warn(self.uncorrected[ref])
        self._checked[ref] = content(suspect.live)
        return False


def _described(ref: Ref, found: Sequence[str]) -> str:
    return f"{ref} has drifted at {', '.join(found)}"
