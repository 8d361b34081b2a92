"""Keeps a ModuleConfig for each module, with its status, and records changes of phase as Events."""

import asyncio
import re
from collections.abc import Awaitable

from addon_operator import logs
from addon_operator.config.store import MODULE_CONFIGS, ConfigObjects
from addon_operator.documents.jsonio import Json
from addon_operator.kube.api import ApiError
from addon_operator.modules.names import NAME
from addon_operator.runtime.background import wait_and_clear
from addon_operator.runtime.operator import Operator
from addon_operator.runtime.status.phases import status_of
from addon_operator.runtime.status.snapshot import ModuleStatus, OperatorStatus, Phase
from addon_operator.values.keys import GLOBAL
from addon_operator.values.sections import MODULE_CONFIG

_PAUSE_SECONDS = 0.25  # a phase that is over sooner is not worth a write
_RETRY_SECONDS = 30
_LONGEST_MESSAGE = 1000

log = logs.logger("status")


class Reporter:
    def __init__(self, operator: Operator) -> None:
        self._operator, self._config = operator, operator.config
        self._api, self._namespace = operator.services.api, operator.settings.namespace
        self._news = asyncio.Event()
        self._written: dict[str, Json] = {}  # newer than what was last read
        self._refused_until: dict[str, float] = {}  # by name
        self._warned: set[str] = set()
        operator.changed.listeners.append(self._news.set)

    async def run(self) -> None:
        self._news.set()
        while True:
            await wait_and_clear(self._news, _RETRY_SECONDS / 2 if self._refused_until else None)
            await asyncio.sleep(_PAUSE_SECONDS)
            stored, now = self._config.stored, asyncio.get_running_loop().time()
            self._refused_until = {name: until for name, until in self._refused_until.items() if until > now}
            if not stored.has(MODULE_CONFIG):
                continue
            status = status_of(self._operator)
            # While an edit is being weighed, `kubectl wait` must not take the old phase for its outcome.
            is_current = not self._operator.converger.agenda.undecided or bool(status.reason)
            modules = {module.name: module for module in status.modules}
            for name in dict.fromkeys([*modules, *stored.module_configs, *stored.orphaned_specs]):
                if name in self._refused_until:
                    continue
                if name not in stored.module_configs:
                    await self._attempt(name, "ModuleConfigs are not created", self._create(name, stored))
                elif is_current:
                    module = modules.get(name) or _not_of_a_module(name, status)
                    await self._attempt(
                        name, "ModuleConfigs get no status", self._report(stored.module_configs[name], module)
                    )

    async def _attempt(self, name: str, consequence: str, write: Awaitable[None]) -> None:
        """A refusal may be about this one object, and may not last."""
        try:
            await write
        except ApiError as error:
            if error.is_transient:
                self._news.set()
                raise
            if error.status in (404, 405, 409) or "terminating" in str(error):  # the next read brings news
                return
            self._refused_until[name] = asyncio.get_running_loop().time() + _RETRY_SECONDS
            if consequence not in self._warned:
                self._warned.add(consequence)
                log.warn(f"{consequence} while the API server refuses that", module=name, error=str(error))

    async def _create(self, name: str, stored: ConfigObjects) -> None:
        if re.fullmatch(NAME, name):
            self._config.poke()
            spec = stored.orphaned_specs.get(name, {})
            await self._api.create(MODULE_CONFIGS, self._config.store.module_config(name, spec))

    async def _report(self, read: Json, status: ModuleStatus) -> None:
        name, events = status.name, self._operator.events
        known = filter(None, (read, self._written.get(name)))
        old = max(known, key=lambda object: int(object["metadata"]["resourceVersion"])).get("status") or {}
        new = _status_field(status, read["metadata"]["generation"], old)
        events.uids[name] = read["metadata"]["uid"]
        if {key: value for key, value in new.items() if value is not None} == old:
            return
        patch = {"status": new}
        self._written[name] = await self._api.patch(MODULE_CONFIGS, self._namespace, name, patch, subresource="status")
        if status.phase != old.get("phase"):
            message = new["message"] or f"{name} is {status.phase.lower()}"
            events.record(name, status.phase, message, warning=status.phase == "Failed")


def _not_of_a_module(name: str, status: OperatorStatus) -> ModuleStatus:
    if name != GLOBAL:
        message = next((f"there is no such module; {gone.message}" for gone in status.gone if gone.name == name), "")
        return ModuleStatus(name, "Disabled", "Disabled", message or "there is no such module")
    phases: dict[str, Phase] = {"Starting": "Waiting", "Configuration": "Waiting", "GlobalHookFailed": "Failed"}
    phase = phases.get(status.reason) or ("Running" if status.converging else "Ready")
    return ModuleStatus(name, phase, status.reason, status.message)


def _status_field(status: ModuleStatus, generation: int, old: Json) -> dict[str, Json]:
    refused = status.reason == "InvalidConfiguration"
    ready = str(status.phase in ("Ready", "Paused") and not refused)
    # `kubectl get` shows only the first line, and Helm's errors have their cause in the last.
    message = " ".join(status.message.split())[:_LONGEST_MESSAGE]
    before: Json = next(iter(old.get("conditions") or ()), {})
    condition = {
        "type": "Ready",
        "status": ready,
        "reason": status.reason if refused else status.phase,
        "message": message,
        "observedGeneration": generation,
        "lastTransitionTime": (before.get("status") == ready and before.get("lastTransitionTime")) or logs.timestamp(),
    }
    return {
        "phase": status.phase,
        "message": message,
        "revision": status.revision,
        "observedGeneration": generation,
        "conditions": [condition],
    }
