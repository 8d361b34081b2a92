"""Warns of drift in a release's objects, or corrects it, as its module.yaml asks."""

from collections.abc import Sequence
from typing import NamedTuple

from addon_operator import logs
from addon_operator.documents.jsonio import Json, same
from addon_operator.helm.drift import Difference, content, differences, is_respelling
from addon_operator.helm.render.manifests import Ref
from addon_operator.kube.api import JSON_PATCH, ApiError, Resource
from addon_operator.runtime.converge.steps import ModuleState
from addon_operator.runtime.services import Services

log = logs.logger("auto-heal")


class Suspect(NamedTuple):
    ref: Ref
    resource: Resource
    live: Json
    differences: list[Difference]


class Drift:
    def __init__(self, state: ModuleState, services: Services) -> None:
        self.standing: dict[Ref, str] = {}  # drift that was not corrected, for the status
        self._state, self._services = state, services
        self._judged: dict[Ref, Json] = {}  # the content that needs no second look

    def forget(self) -> None:
        self.standing, self._judged = {}, {}

    def suspect(self, ref: Ref, resource: Resource, wanted: Json, live: Json) -> list[Suspect]:
        if same(self._judged.get(ref), content(live)):
            return []
        if found := differences(wanted, live, self._state.module.definition.drift_ignore):
            return [Suspect(ref, resource, live, found)]
        self._judged[ref] = content(live)
        self.standing.pop(ref, None)
        return []

    async def handle(self, suspects: Sequence[Suspect]) -> bool:
        """Whether anything was corrected."""
        return any([await self._handle(suspect) for suspect in suspects])

    async def _handle(self, suspect: Suspect) -> bool:
        ref, corrects = suspect.ref, self._state.module.definition.drift == "correct"
        drifted = _described(ref, suspect.differences)
        try:
            # The API server respells some values, so only its own answer shows whether the patch changes anything.
            patched = await self._patch(suspect, dryRun="All")
            if not same(content(patched), content(suspect.live)):
                real = [found for found in suspect.differences if not is_respelling(found, suspect.live, patched)]
                drifted = _described(ref, real or suspect.differences)
                if corrects:
                    await self._patch(suspect)
                self._services.metrics.count("modules_drifted_resources_total", self._state.name, str(ref))
                log.warn(f"{drifted}; corrected" if corrects else drifted)
                if corrects:
                    return True
                self.standing[ref] = drifted
            else:
                self.standing.pop(ref, None)
        except ApiError as error:
            if error.is_transient:
                raise
            if error.status in (404, 409):  # it has changed again, which the watch will tell
                return False
            self.standing[ref] = f"{drifted}, and a patch cannot undo that: {error}"
            log.warn(self.standing[ref])
        self._judged[ref] = content(suspect.live)
        return False

    async def _patch(self, suspect: Suspect, **params: str) -> Json:
        version = suspect.live["metadata"]["resourceVersion"]
        patch = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
        patch += [difference.operation for difference in suspect.differences]
        _, _, namespace, name = suspect.ref
        api = self._services.healing_api
        return await api.patch(
            suspect.resource, namespace, name, patch, JSON_PATCH, None, fieldManager="helm", **params
        )


def _described(ref: Ref, found: Sequence[Difference]) -> str:
    return f"{ref} has drifted at {', '.join(difference.pointer for difference in found)}"
