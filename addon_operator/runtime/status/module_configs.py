"""Keeps a ModuleConfig for each module, with its status, and records changes of phase as Events."""

import asyncio
import re
from dataclasses import replace

from addon_operator import logs
from addon_operator.config.store import MODULE_CONFIGS
from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import ApiError
from addon_operator.kube.discovery import EVENTS
from addon_operator.modules.names import NAME
from addon_operator.runtime.background import wait_and_clear
from addon_operator.runtime.operator import Operator
from addon_operator.runtime.status.phases import Phase, Status, status_of, trouble
from addon_operator.values.keys import GLOBAL
from addon_operator.values.sections import MODULE_CONFIG

_PAUSE_SECONDS = 0.25  # a phase that is over sooner is not worth a write
_LONGEST_MESSAGE = 1000

log = logs.logger("status")


class Reporter:
    def __init__(self, operator: Operator) -> None:
        self._operator, self._api, self._namespace = operator, operator.services.api, operator.settings.namespace
        self._news = asyncio.Event()
        self._written: dict[str, Json] = {}  # newer than what was last read
        self._refused: set[str] = set()
        operator.listeners.append(self._news.set)

    async def run(self) -> None:
        self._news.set()
        while True:
            await wait_and_clear(self._news)
            await asyncio.sleep(_PAUSE_SECONDS)
            stored = self._operator.config.stored
            if stored.has(MODULE_CONFIG) and "status" not in self._refused:
                for name in dict.fromkeys([*self._operator.runners, *stored.module_configs, *stored.orphaned_specs]):
                    await self._keep(name)

    async def _keep(self, name: str) -> None:
        config = self._operator.config
        known = filter(None, (config.stored.module_configs.get(name), self._written.get(name)))
        live = max(known, key=lambda object: int(object["metadata"]["resourceVersion"]), default=None)
        action = "status"
        try:
            if name not in config.stored.module_configs:
                action = "create"
                await self._create(name)
            # While an edit is being weighed, `kubectl wait` must not take the old phase for its outcome.
            elif not self._operator.converger.undecided() or trouble(self._operator):
                await self._report(name, live)
        except ApiError as error:
            if error.status == 403 and "terminating" not in str(error):
                self._refuse(action, error)
            elif error.status not in (403, 404, 405, 409):  # those mean that the next read brings news
                raise

    async def _create(self, name: str) -> None:
        config = self._operator.config
        wanted = name in self._operator.runners or name in config.stored.orphaned_specs
        if wanted and "create" not in self._refused and re.fullmatch(NAME, name):
            spec = config.stored.orphaned_specs.get(name, {})
            config.poke()
            await self._api.create(MODULE_CONFIGS, config.store.module_config(name, spec))

    async def _report(self, name: str, live: Json) -> None:
        config = self._operator.config
        status = self._status(name)
        generation = config.stored.module_configs[name]["metadata"]["generation"]
        refused = name in config.sections and config.sections[name].problem is not None
        old = live.get("status") or {}
        new = _status_field(status, generation, old, refused=refused)
        if {key: value for key, value in new.items() if value is not None} == old:
            return
        self._written[name] = await self._api.patch(
            MODULE_CONFIGS, self._namespace, name, {"status": new}, subresource="status"
        )
        if status.phase != old.get("phase") and "events" not in self._refused:
            try:
                await self._api.create(EVENTS, _event(live, status))
            except ApiError as error:
                if error.status != 403:
                    raise
                self._refuse("events", error)

    def _status(self, name: str) -> Status:
        operator = self._operator
        if runner := operator.runners.get(name):
            status = status_of(operator, runner)
        elif name == GLOBAL:
            failing = operator.converger.error or operator.global_hooks.error
            phase: Phase = "Failed" if failing else "Running" if operator.converger.in_progress else "Ready"
            status = Status(name, "Waiting" if operator.obstacle else phase, trouble(operator), None, None)
        else:
            status = Status(name, "Disabled", "there is no such module", None, None)
        # `kubectl get` shows only the first line, and Helm's errors have their cause in the last.
        return replace(status, message=" ".join(status.message.split())[:_LONGEST_MESSAGE])

    def _refuse(self, action: str, error: ApiError) -> None:
        self._refused.add(action)
        what = {
            "create": "ModuleConfigs are not created",
            "status": "ModuleConfigs get no status",
            "events": "Events are not recorded",
        }
        log.warn(f"{what[action]}, for lack of the right", error=str(error))


def _status_field(status: Status, generation: int, old: Json, *, refused: bool) -> dict[str, Json]:
    ready = str(status.phase == "Ready" and not refused)
    before: Json = next(iter(old.get("conditions") or ()), {})
    condition = {
        "type": "Ready",
        "status": ready,
        "reason": "InvalidConfiguration" if refused else status.phase,
        "message": status.message,
        "observedGeneration": generation,
        "lastTransitionTime": (before.get("status") == ready and before.get("lastTransitionTime")) or logs.timestamp(),
    }
    return {
        "phase": status.phase,
        "message": status.message,
        "revision": status.revision,
        "observedGeneration": generation,
        "conditions": [condition],
    }


def _event(config: Json, status: Status) -> Json:
    about = {key: config["metadata"][key] for key in ("name", "namespace", "uid")}
    return {
        "metadata": {"generateName": f"{about['name']}.", "namespace": about["namespace"]},
        "involvedObject": about | {"apiVersion": MODULE_CONFIGS.api_version, "kind": MODULE_CONFIGS.kind},
        "type": "Warning" if status.phase == "Failed" else "Normal",
        "reason": status.phase,
        "message": status.message or f"{status.name} is {status.phase.lower()}",
        "source": {"component": "addon-operator"},
        "firstTimestamp": logs.timestamp(),
        "lastTimestamp": logs.timestamp(),
        "count": 1,
    }
