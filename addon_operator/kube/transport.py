"""HTTP requests to the API server: deadlines, rate limits, and retries of whatever may pass."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import aiohttp
import orjson

from addon_operator.documents.jsonio import Json, dumps
from addon_operator.errors import OperatorError
from addon_operator.kube.connectors import Connector, NotSent

T = TypeVar("T")

JSON = "application/json"
DEADLINE_SECONDS = 30.0
_NOT_CONNECTED = aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, NotSent


class ApiError(OperatorError):
    """`status` is the HTTP status, or 0 if no usable reply came."""

    def __init__(
        self,
        status: int,
        message: str,
        retry_after: float = 0,
        reason: str = "",
        *,
        sent: bool = True,
        causes: Sequence[Json] = (),
    ) -> None:
        super().__init__(message)
        self.causes = causes  # of an invalid object, each with its `field` and `message`
        self.status, self.retry_after, self.reason, self.sent = status, retry_after, reason, sent

    @property
    def is_in_doubt(self) -> bool:
        """Whether the request may have been carried out all the same."""
        return self.sent and (self.status == 0 or self.status >= 500)

    @property
    def is_transient(self) -> bool:
        return is_transient(self.status)

    @property
    def is_outage(self) -> bool:
        return self.is_transient and "webhook" not in str(self)


def is_transient(status: int) -> bool:
    return status in (0, 401, 408, 429) or status >= 500


async def without_resending(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """On these errors aiohttp sends a PUT again by itself, which is for `Transport.request` to decide."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method != "PUT" or isinstance(error, _NOT_CONNECTED):
            raise
        raise aiohttp.ClientConnectionError(str(error)) from None


class Observer:
    """Told of what happens on the wire. The operator's own keeps metrics and logs."""

    def replied(self, method: str, path: str, status: int) -> None: ...
    def throttled(self, method: str, seconds: float) -> None: ...
    def retrying(self, error: ApiError) -> None: ...
    def watch_failed(self, what: str, kind: str, error: Exception) -> None: ...


def delays(first: float = 0.2, longest: float = 8) -> Iterator[float]:
    """Growing pauses, with jitter so that many clients do not return together."""
    while True:
        yield first * random.uniform(0.8, 1)
        first = min(first * 2, longest)


async def retry_forever(action: Callable[[], Awaitable[T]]) -> T:
    """Repeat `action` for as long as the API server is away, for steps that have no queue to retry them."""
    pauses = delays(1)
    while True:
        try:
            return await action()
        except ApiError as error:
            if not error.is_transient:
                raise
            await asyncio.sleep(max(next(pauses), error.retry_after))


class TokenBucket:
    def __init__(self, interval: float, burst: int) -> None:
        self._interval, self._credit = interval, interval * (max(burst, 1) - 1)
        self._next = float("-inf")

    async def take(self) -> float:
        """Wait for a token, and return for how long."""
        now = asyncio.get_running_loop().time()
        at = max(self._next, now - self._credit)
        self._next = at + self._interval
        if at > now:
            await asyncio.sleep(at - now)
        return max(at - now, 0)


@dataclass(frozen=True)
class Transport:
    session: aiohttp.ClientSession
    server: str
    observer: Observer
    bucket: TokenBucket | None = None
    deadline: float = DEADLINE_SECONDS  # of one attempt
    patience: float = DEADLINE_SECONDS  # no new attempt starts after this long
    is_final: Callable[[ApiError], bool] | None = None  # of an error that would otherwise be retried

    def limited(self, qps: float, burst: int, deadline: float) -> "Transport":
        bucket = TokenBucket(1 / qps, burst) if qps else None
        return replace(self, bucket=bucket, deadline=min(deadline or DEADLINE_SECONDS, DEADLINE_SECONDS))

    async def request(
        self,
        method: str,
        path: str,
        body: Json = None,
        params: Mapping[str, str] | None = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        repeatable: bool = True,
    ) -> Json:
        """A write that is not `repeatable` is sent again only if it surely had no effect."""
        data = body if body is None or isinstance(body, bytes) else dumps(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        give_up, pauses = time.monotonic() + self.patience, delays()
        while True:
            if self.bucket:
                self.observer.throttled(method, await self.bucket.take())
            try:
                async with self.open(method, path, params, headers, self.deadline, data) as reply:
                    return parse(await reply.read(), f"{method} {path}")
            except ApiError as error:
                if not error.is_transient or (self.is_final and self.is_final(error)):
                    raise
                if error.is_in_doubt and not repeatable:
                    raise ApiError(error.status, f"{error}; it may have worked, so it is not sent again") from None
                self.observer.retrying(error)
                pause = max(next(pauses), error.retry_after)
                if time.monotonic() + pause > give_up:
                    raise
                await asyncio.sleep(pause)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        headers: Mapping[str, str],
        deadline: float,
        data: bytes | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One attempt. Whatever goes wrong on the wire, also while the body is read, is an ApiError."""
        timeout = aiohttp.ClientTimeout(total=deadline, sock_connect=10, ceil_threshold=deadline + 1)
        try:
            async with self.session.request(
                method,
                self.server + path,
                params=params,
                data=data,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
            ) as reply:
                self.observer.replied(method, path, reply.status)
                if reply.status >= 300:
                    raise _refusal(f"{method} {path}", reply, await reply.read())
                yield reply
        except TimeoutError as error:
            # When one connection has gone silent, so have the idle ones as a rule, and each would cost a deadline.
            if isinstance(connector := self.session.connector, Connector):
                connector.drop_idle()
            sent = not isinstance(error, _NOT_CONNECTED)
            raise ApiError(0, f"{method} {path}: no answer within {deadline:g}s", reason="Timeout", sent=sent) from None
        except (aiohttp.ClientError, OSError) as error:
            sent = not isinstance(error, _NOT_CONNECTED)
            raise ApiError(0, f"{method} {path}: {error or type(error).__name__}", sent=sent) from None


def parse(data: bytes, what: str) -> Json:
    with suppress(ValueError):
        if isinstance(parsed := orjson.loads(data), dict):
            return parsed
    raise ApiError(0, f"{what}: the reply is not a JSON object")


def status_of(reply: aiohttp.ClientResponse) -> int:
    """0 for a gateway's own page. Taken for the server's word, it would say that objects or rights are gone."""
    return 0 if reply.status in (403, 404) and reply.content_type == "text/html" else reply.status


def _refusal(what: str, reply: aiohttp.ClientResponse, body: bytes) -> ApiError:
    status: Json = {}
    with suppress(ApiError):
        status = parse(body, what)
    message = status.get("message") or f"{what}: {reply.status} {body[:200].decode(errors='replace').strip()}"
    causes = (status.get("details") or {}).get("causes") or ()
    return ApiError(status_of(reply), str(message), retry_after(reply), status.get("reason", ""), causes=causes)


def retry_after(reply: aiohttp.ClientResponse) -> int:
    wait = reply.headers.get("Retry-After", "")
    return min(int(wait), 300) if wait.isdecimal() else 0
