"""Follows one ModuleSource. Whatever goes wrong, the revision in force stays."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from addon_operator import logs
from addon_operator.config.saved import OF_SOURCE
from addon_operator.config.store import APPROVE, MODULE_SOURCES
from addon_operator.documents.jsonio import Json
from addon_operator.errors import InvalidInput, OperatorError
from addon_operator.kube.api import ApiError
from addon_operator.modules.source_directory import SourceDirectory
from addon_operator.runtime.background import Changes, wait_and_clear
from addon_operator.runtime.conditions import new_condition
from addon_operator.runtime.converge.steps import retry_delay
from addon_operator.runtime.loading import ModuleLoader
from addon_operator.runtime.services import Services
from addon_operator.sources import spec
from addon_operator.sources.failures import Reason, SourceFailed
from addon_operator.sources.in_cluster import Remote

_MAY_PASS = (Reason.FETCH_FAILED, Reason.INVALID_SECRET, Reason.SAVE_FAILED)  # tried again sooner than the interval
_FETCHING, _READY, _AWAITING_APPROVAL = "Fetching", "Ready", "AwaitingApproval"

log = logs.logger("sources")


@dataclass(frozen=True)
class Following:
    """What all followers share."""

    services: Services
    loader: ModuleLoader
    changed: Changes
    took_revision: Callable[[], None]
    fetched: set[Path] = field(default_factory=set)  # all the directories on disk


class Follower:
    def __init__(self, object: Json, shared: Following) -> None:
        self.name, self.object = object["metadata"]["name"], object
        self.available = ""  # the revision that the ref stands for, if that is not in force
        self.reason, self.message = _FETCHING, "it is being fetched"
        self.checks_begun = self.last_check_ended = 0
        self._shared, self._due = shared, asyncio.Event()
        self._offered: set[str] = set()  # since the revision in force; one may be approved just as the next appears
        self._taken_with: object = None  # what the revision in force was fetched and verified with
        self._written: Json = object.get("status") or {}
        self._status_refusal = ""  # the last one that was warned of

    @property
    def directory(self) -> SourceDirectory:
        return self._shared.loader.sources.get(self.name) or SourceDirectory(self.name)

    @property
    def is_ready(self) -> bool:
        return self.reason in (_READY, _AWAITING_APPROVAL) and self.directory.fetched is not None

    def poke(self) -> None:
        self._due.set()

    def poke_if_refused(self) -> None:
        if self.reason == Reason.INVALID_CONTENT:
            self.poke()

    def end(self) -> None:
        """Its ModuleSource is gone, so nobody may go on waiting for a check."""
        self.reason, self.message, self.last_check_ended = "Deleted", "it was deleted", self.checks_begun + 1
        self._shared.changed()

    async def sync(self) -> None:
        """Returns when a check that began after this call has ended."""
        wanted = self.checks_begun + 1
        self.poke()
        await self._shared.changed.until(lambda: self.last_check_ended >= wanted)

    async def run(self) -> None:
        failures = 0
        while True:
            self.checks_begun += 1
            source, pause = None, None
            try:
                source = spec.parse(self.object)
                pause = source.interval
                await self._check(source)
                failures = 0
            except SourceFailed as error:
                failures += 1
                if error.reason in _MAY_PASS and source:
                    pause = min(source.interval, 2 * retry_delay(failures))
                self._say(error.reason, error.problem)
            except InvalidInput as error:
                self._say(Reason.INVALID_SPEC, error.problem)
            await self._write_status()
            self.last_check_ended = self.checks_begun
            self._shared.changed()
            await wait_and_clear(self._due, pause)

    async def _check(self, source: spec.Source) -> None:
        services = self._shared.services
        remote = await Remote.of(source, services.api, services.settings)
        lost = await self._fetch_again(remote)
        newest, in_force = await remote.resolve(services.scratch), self.directory.revision
        self.available = newest if newest != in_force else ""
        self._offered.add(newest)
        approved = self.object["metadata"].get("annotations", {}).get(APPROVE)
        wanted = newest if source.approval == "Auto" else approved if approved in self._offered else in_force
        if wanted and (wanted, _terms(remote)) != (in_force, self._taken_with):
            if lost and wanted == in_force and self.directory.outline and self.directory.outline.path == source.path:
                raise lost
            await self._take(remote, wanted)
            self.available, self._offered = newest if newest != wanted else "", {newest}
        if self.available:
            self._say(_AWAITING_APPROVAL, f"revision {self.available} waits for approval")
        else:
            self._say(_READY, f"revision {newest} is in force")

    async def _fetch_again(self, remote: Remote) -> SourceFailed | None:
        """The revision in force, after a restart or a cleaning of /tmp. A newer one may wait, or be faulty."""
        directory, outline = self.directory, self._shared.loader.saver[OF_SOURCE + self.name].outline
        if not outline or await asyncio.to_thread(directory.is_whole):
            return None
        self._taken_with = None
        try:
            await self._take(replace(remote, source=replace(remote.source, path=outline.path)), outline.revision)
        except SourceFailed as error:
            if directory.fetched:
                await self._shared.loader.reload()
            return error
        return None

    async def _take(self, remote: Remote, revision: str) -> None:
        shared, scratch = self._shared, self._shared.services.scratch
        directory = await remote.fetch(revision, scratch)
        assert directory.fetched
        try:
            await shared.loader.take_revision(directory)
        except (ApiError, SourceFailed):
            raise
        except (OperatorError, OSError) as error:
            raise remote.invalid(revision, directory.fetched, error) from None
        finally:
            shared.fetched.add(directory.fetched)
        self._taken_with, self.reason = _terms(remote), _FETCHING
        log.info(f"{directory.title} is at revision {revision}")
        shared.took_revision()

    def _say(self, reason: str, message: str) -> None:
        if (reason, message := logs.masked(message)) != (self.reason, self.message):
            if isinstance(reason, Reason):
                log.error(f"ModuleSource {self.name} has failed, and its modules stay as they are", error=message)
            elif reason == _AWAITING_APPROVAL:
                log.info(f"ModuleSource {self.name}: {message}")
        self.reason, self.message = str(reason), message

    async def _write_status(self) -> None:
        services, outline, generation = (
            self._shared.services,
            self.directory.outline,
            self.object["metadata"]["generation"],
        )
        status = {
            "revision": outline and outline.revision,
            "available": self.available or None,
            "modules": outline and sorted(outline.versions),
            "observedGeneration": generation,
            "conditions": [
                new_condition(self._written, "Ready", str(self.is_ready), self.reason, self.message, generation)
            ],
        }
        if (present := {key: value for key, value in status.items() if value is not None}) == self._written:
            return
        try:
            patch = {"status": status}
            await services.api.patch(
                MODULE_SOURCES, services.settings.namespace, self.name, patch, subresource="status"
            )
        except ApiError as error:
            if error.is_transient:
                raise
            if error.status != 404 and str(error) != self._status_refusal:
                log.warn(f"ModuleSource {self.name} gets no status", error=str(error))
            self._status_refusal = str(error)
        else:
            self._written, self._status_refusal = present, ""


def _terms(remote: Remote) -> object:
    """With another path or other keys, the same revision is fetched and verified anew."""
    return remote.source.path, remote.keys
