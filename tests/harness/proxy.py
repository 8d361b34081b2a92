"""Stands in front of the real API server and makes chosen requests go wrong.

    proxy.fail(429, method="PATCH", path="/configmaps/", times=2, retry_after=1)
    op.start(KUBECONFIG=proxy.kubeconfig)

A rule picks requests by `method`, by `path` (a regular expression searched in the decoded path and query), by
`watch` (True or False), by the start of their user `agent` and by their `token`. It lasts for `times` requests, or else
until `clear()`. The oldest matching rule wins.
The proxy adds no credentials: it passes on the client's.
"""

import asyncio
import json
import re
import ssl
import threading
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from yarl import URL

_NOT_FORWARDED = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "content-encoding"}


@dataclass
class Request:
    method: str
    path: str  # with the query
    watch: bool
    agent: str
    token: str
    body: bytes
    at: float = field(default_factory=time.monotonic)
    status: int | None = None  # None while there is no reply
    faulted: bool = False

    def matches(self, method=None, path="", watch=None, agent="", token=None, write=False):
        if write and (self.method == "GET" or "dryRun=" in self.path or "/leases" in self.path):
            return False
        alike = method in (None, self.method) and watch in (None, self.watch) and token in (None, self.token)
        return alike and self.agent.startswith(agent) and bool(re.search(path, self.path))


@dataclass
class Rule:
    action: object
    selector: dict
    times: int | None
    after: int = 0  # so many requests that match are let through first
    hits: int = 0


@dataclass(eq=False)
class _Stream:
    request: Request
    fault: asyncio.Future


def _status(code, message):
    reason = "Expired" if code == 410 else HTTPStatus(code).phrase.replace(" ", "")
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return status | {"code": code, "reason": reason, "message": message}


_EXPIRED = json.dumps({"type": "ERROR", "object": _status(410, "too old resource version")}).encode() + b"\n"


class Proxy:
    """A context manager. It runs in a thread of its own, so plain and async tests can both use it."""

    def __init__(self, cluster, certificate_and_key=None):
        self.cluster = cluster
        self._certificate_and_key = certificate_and_key or (cluster.certificate, cluster.key)
        self.requests = []
        self._rules = []
        self._streams = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = self._call(self._start())
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubeconfig = self.kubeconfig_for(self.cluster.token, "admin")
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def kubeconfig_for(self, token, name):
        """A way through the proxy for another account; see `Cluster.account_token`."""
        return self.cluster.write_kubeconfig(self.cluster.home / f"proxy-{self.port}.{name}", token, self.url)

    def seen(self, **selector):
        """The requests so far, oldest first."""
        return [request for request in list(self.requests) if request.matches(**selector)]

    # Rules, for requests to come. Each returns its Rule, whose `hits` counts the requests it took.

    def fail(self, status, body=None, retry_after=None, **when):
        """Reply in the server's place: with a Status object, or else with `body` (data as JSON, text as HTML)."""

        async def action(incoming, request):
            request.status = status
            headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
            if isinstance(body, str):
                return web.Response(status=status, headers=headers, text=body, content_type="text/html")
            cause = "the server is currently unable to handle the request" if status >= 429 else "it is refused"
            content = _status(status, f"injected fault: {cause}") if body is None else body
            return web.json_response(content, status=status, headers=headers)

        return self._add(action, **when)

    def garble(self, status=502, **when):
        """Reply with something that is not JSON, as a load balancer does."""
        return self.fail(status, "<html><body>no healthy upstream</body></html>", **when)

    def drop(self, delivered=False, **when):
        """Break the connection with no reply. If `delivered`, the server has carried the request out by then."""

        async def action(incoming, request):
            if delivered:
                async with self._send(incoming, request):
                    pass
            return _break(incoming)

        return self._add(action, **when)

    def stall(self, **when):
        """Keep the socket open and say nothing. A watch gets its headers first."""

        async def action(incoming, request):
            if request.watch:
                await _open_watch(incoming, request)
            await asyncio.Event().wait()

        return self._add(action, **when)

    def expire(self, **when):
        """Answer a watch with 200 and then an ERROR event with code 410."""

        async def action(incoming, request):
            reply = await _open_watch(incoming, request)
            await reply.write(_EXPIRED)
            return reply

        return self._add(action, watch=True, **when)

    def clear(self, *rules):
        """Withdraw these rules, or all."""
        self._rules = [rule for rule in self._rules if rules and not any(rule is gone for gone in rules)]

    # Faults for the watches that are open now. Each returns how many it hit.

    def drop_watches(self, path=""):
        return self._call(self._disturb("drop", path))

    def stall_watches(self, path=""):
        """They stay open and never carry another byte."""
        return self._call(self._disturb("stall", path))

    def expire_watches(self, path=""):
        """They end with a 410 event, stalled ones too: stall, change objects, expire, and the changes were missed."""
        return self._call(self._disturb("expire", path))

    def open_watches(self, path=""):
        return [stream.request for stream in self._streams.copy() if stream.request.matches(path=path)]

    def _add(self, action, times=None, after=0, **selector):
        rule = Rule(action, selector, times, after)
        self._rules = [*self._rules, rule]
        return rule

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self):
        trust = ssl.create_default_context(cafile=self.cluster.certificate)
        connector = aiohttp.TCPConnector(ssl=trust, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        identity.load_cert_chain(*self._certificate_and_key)
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=identity).start()
        return self._runner.addresses[0][1]

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _disturb(self, fault, path):
        hit = [stream for stream in self._streams if stream.request.matches(path=path) and not stream.fault.done()]
        for stream in hit:
            stream.request.faulted = True
            stream.fault.set_result(fault)
        return len(hit)

    async def _handle(self, incoming):
        watch = incoming.query.get("watch", "").lower() in ("1", "true")
        agent = incoming.headers.get("User-Agent", "")
        token = incoming.headers.get("Authorization", "").removeprefix("Bearer ")
        body = await incoming.content.read()
        request = Request(incoming.method, unquote(incoming.raw_path), watch, agent, token, body)
        self.requests.append(request)
        action = self._forward
        for rule in self._rules:
            if rule.hits != rule.times and request.matches(**rule.selector):
                if rule.after:
                    rule.after -= 1
                    continue
                rule.hits += 1
                request.faulted, action = True, rule.action
                break
        try:
            return await action(incoming, request)
        except (aiohttp.ClientError, OSError):
            return _break(incoming)

    def _send(self, incoming, request):
        return self._session.request(
            incoming.method,
            URL(self.cluster.url + incoming.raw_path, encoded=True),
            headers=_forwarded(incoming.headers),
            data=request.body or None,
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        )

    async def _forward(self, incoming, request):
        async with self._send(incoming, request) as upstream:
            request.status = upstream.status
            headers = _forwarded(upstream.headers)
            if not (request.watch and upstream.ok):
                return web.Response(status=upstream.status, headers=headers, body=await upstream.read())
            reply = web.StreamResponse(headers=headers)
            await reply.prepare(incoming)
            stream = _Stream(request, self._loop.create_future())
            self._streams.add(stream)
            copying = asyncio.create_task(_copy_events(upstream, reply))
            try:
                await asyncio.wait([copying, stream.fault], return_when=asyncio.FIRST_COMPLETED)
                if not stream.fault.done():
                    copying.result()
                    return reply
                copying.cancel()
                while (fault := await stream.fault) == "stall":
                    stream.fault = self._loop.create_future()
                if fault == "drop":
                    return _break(incoming)
                await reply.write(_EXPIRED)
                return reply
            finally:
                copying.cancel()
                self._streams.discard(stream)


def _forwarded(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _NOT_FORWARDED]


def _break(incoming):
    if incoming.transport:
        incoming.transport.abort()
    return web.Response()


async def _open_watch(incoming, request):
    request.status = 200
    reply = web.StreamResponse(headers={"Content-Type": "application/json"})
    await reply.prepare(incoming)
    return reply


async def _copy_events(upstream, reply):
    """JSON goes on in whole lines, so that an injected event never lands inside a real one."""
    by_line = upstream.content_type == "application/json"
    held = b""
    async for chunk in upstream.content.iter_any():
        held += chunk
        if end := (held.rfind(b"\n") + 1 if by_line else len(held)):
            whole, held = held[:end], held[end:]
            await reply.write(whole)
