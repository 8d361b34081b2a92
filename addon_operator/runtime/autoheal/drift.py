"""Warns of drift in a release's objects, or corrects it, as its module.yaml asks."""

from collections.abc import Sequence
from typing import NamedTuple

from addon_operator import logs
from addon_operator.chart.manifests import Ref
from addon_operator.documents.jsonio import Json, same
from addon_operator.kube.api import Api, ApiError, Resource
from addon_operator.release.drift import Difference, content, correct, correction, differences
from addon_operator.runtime.converge.steps import ModuleState
from addon_operator.runtime.telemetry.metrics import Metrics

log = logs.logger("auto-heal")


class Suspect(NamedTuple):
    ref: Ref
    resource: Resource
    live: Json
    differences: list[Difference]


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
            return [Suspect(ref, resource, live, found)]
        self._checked[ref] = content(live)
        self.uncorrected.pop(ref, None)
        return []

    async def handle(self, suspects: Sequence[Suspect]) -> bool:
        """Whether anything was corrected."""
        return any([await self._handle(suspect) for suspect in suspects])

    async def _handle(self, suspect: Suspect) -> bool:
        ref, corrects = suspect.ref, self._state.module.definition.drift == "correct"
        drifted = _described(ref, suspect.differences)
        try:
            found = await correction(self._api, suspect.resource, suspect.live, suspect.differences)
            if found.differences:
                drifted = _described(ref, found.differences)
                if corrects:
                    await correct(self._api, suspect.resource, suspect.live, found)
                self._metrics.count("modules_drifted_resources_total", self._state.name, str(ref))
                log.warn(f"{drifted}; corrected" if corrects else drifted)
                if corrects:
                    return True
                self.uncorrected[ref] = drifted
            else:
                self.uncorrected.pop(ref, None)
        except ApiError as error:
            if error.is_transient:
                raise
            if error.status in (404, 409):  # it has changed again, which the watch will tell
                return False
            self.uncorrected[ref] = f"{drifted}, and a patch cannot undo that: {error}"
            log.warn(self.uncorrected[ref])
        self._checked[ref] = content(suspect.live)
        return False


def _described(ref: Ref, found: Sequence[Difference]) -> str:
    return f"{ref} has drifted at {', '.join(difference.pointer for difference in found)}"
