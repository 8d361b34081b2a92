"""Leader election on a Lease, which the Go operator can share during a rollout."""

import asyncio
import re
from contextlib import suppress
from datetime import UTC, datetime

from addon_operator import logs
from addon_operator.documents.jsonio import Json
from addon_operator.errors import OperatorError
from addon_operator.kube.api import Api, ApiError, Query, Resource
from addon_operator.kube.mirror import Mirror
from addon_operator.kube.watches import Watches
from addon_operator.runtime.background import wait_and_clear
from addon_operator.settings import Settings

LEASE = "addon-operator-leader-election"
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", True)
NOT_READY = "addon-operator.io/not-ready"  # holds the leader's identity until its first converge is done
NO_LEADER = "HA mode is enabled but no leader is elected"
LEASE_SECONDS, RENEW_SECONDS, RETRY_SECONDS = 35, 10, 2
GIVE_UP_SECONDS = 28  # leaves time to stop hooks and helm before anybody else may take over

log = logs.logger("leadership")


class Election:
    """Other clocks are not trusted: a lease runs out when it has been seen unchanged for its duration."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self.identity = f"{settings.pod}.{re.sub('[.:]', '-', settings.listen_address)}.{settings.namespace}.pod"
        self.is_leader = False
        self._api, self._namespace = api.single_attempt(), settings.namespace
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()
        self._watches = Watches(api)
        query = Query(LEASES, settings.namespace, fields=f"metadata.name={LEASE}")
        self._mirror = Mirror(self._watches, query, self._observe)
        self._seen: Json = None
        self._expires_at = self._renewed_at = 0.0
        self._ready = self._announced_ready = False

    @property
    def leader(self) -> str:
        return _holder(self._seen) if self._loop.time() < self._expires_at else ""

    def standby_readiness(self) -> tuple[bool, str]:
        if not self._mirror.complete or not self.leader:
            return False, NO_LEADER
        if self._seen["metadata"].get("annotations", {}).get(NOT_READY) == self.leader:
            return False, f"HA mode is enabled but the leader {self.leader} is not ready"
        return True, "HA mode is enabled and waiting for acquiring the lock."

    def _observe(self, _: object) -> None:
        # A lease that is deleted keeps its term here, as its holder goes on working until it notices.
        if lease := self._mirror.objects.get((self._namespace, LEASE)):
            self._note(lease)
        self._news.set()

    def _note(self, lease: Json) -> None:
        if not self._seen or lease.get("spec") != self._seen.get("spec"):
            self._expires_at = self._loop.time() + (lease.get("spec", {}).get("leaseDurationSeconds") or LEASE_SECONDS)
        self._seen = lease

    async def win(self) -> None:
        told = ""
        while True:
            if self.leader not in ("", self.identity):
                if told != self.leader:
                    log.info(f"Standing by; the leader is {(told := self.leader)}")
                await wait_and_clear(self._news, self._expires_at - self._loop.time())
                continue
            try:
                if await self._claim():
                    break
            except ApiError as error:
                if not error.is_transient and error.status != 409:
                    raise OperatorError(f"cannot take the Lease {self._namespace}/{LEASE}: {error}") from None
                await asyncio.sleep(max(error.retry_after, RETRY_SECONDS if error.is_transient else 0.1))
        self.is_leader = True
        log.info(f"This is the leader now: {self.identity}")

    async def hold(self) -> None:
        """Returns when the lease is lost, or is about to be."""
        with suppress(TimeoutError):
            while True:
                async with asyncio.timeout_at(self._renewed_at + GIVE_UP_SECONDS):
                    if not await self._renew_when_due():
                        break
        self.is_leader = False
        log.warn("The lease is lost; stopping")

    async def _renew_when_due(self) -> bool:
        while (rest := self._renewed_at + RENEW_SECONDS - self._loop.time()) > 0 and not self._has_news():
            await wait_and_clear(self._news, rest)
        try:
            return await self._claim()
        except ApiError as error:
            log.warn("The lease could not be renewed", error=str(error))
            await asyncio.sleep(RETRY_SECONDS)
            return True

    def _has_news(self) -> bool:
        return self._ready != self._announced_ready or _holder(self._seen) != self.identity

    def announce_ready(self, ready: bool) -> None:
        if ready != self._ready:
            self._ready = ready
            self._news.set()

    async def _claim(self) -> bool:
        asked_at, ready = self._loop.time(), self._ready
        if live := await self._api.get(LEASES, self._namespace, LEASE):
            self._note(live)
        if self.leader not in ("", self.identity):
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = live or {"metadata": {"name": LEASE, "namespace": self._namespace}}
        spec = lease.get("spec", {}) | {"leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        if _holder(lease) != self.identity:
            spec |= {"holderIdentity": self.identity, "acquireTime": now}
            spec["leaseTransitions"] = spec.get("leaseTransitions", 0) + bool(live)
        notes = {key: text for key, text in lease["metadata"].get("annotations", {}).items() if key != NOT_READY}
        metadata = lease["metadata"] | {"annotations": notes | ({} if ready else {NOT_READY: self.identity})}
        wanted = lease | {"metadata": metadata, "spec": spec}
        self._note(await (self._api.replace(LEASES, wanted) if live else self._api.create(LEASES, wanted)))
        self._renewed_at, self._announced_ready = asked_at, ready
        return True

    async def close(self) -> None:
        """Hand the lease over. Only call this when all work has stopped."""

        def vacate(live: Json) -> Json:
            if _holder(live) != self.identity:
                return None
            return live | {"spec": live["spec"] | {"holderIdentity": "", "leaseDurationSeconds": 1}}

        await self._watches.close()
        if self.is_leader:
            with suppress(ApiError):
                await self._api.single_attempt(3).update(LEASES, self._namespace, LEASE, vacate)


def _holder(lease: Json) -> str:
    return str((lease or {}).get("spec", {}).get("holderIdentity") or "")
