"""Keeps the credentials of a kubeconfig fresh, and puts them on each request."""

import asyncio
import ssl
import time
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from addon_operator import __version__
from addon_operator.errors import OperatorError
from addon_operator.imports import deferring, hiding
from addon_operator.kube.kubeconfig import Connection, Kubeconfig
from addon_operator.kube.transport import ApiError, Connector

_TOKEN_SECONDS = 60
# The library's own client, which among credentials only OIDC and basic authentication need.
_SELDOM_NEEDED = (
    *(f"kubernetes.{part}" for part in ("dynamic", "informer", "leaderelection", "stream", "utils", "watch")),
    *("kubernetes.client.api_client", "oauthlib.oauth2", "requests_oauthlib", "urllib3"),
)


class Credentials:
    """The `kubernetes` library blocks when it reads files or runs a plugin, so it is only called in a thread."""

    kubeconfig: Kubeconfig

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._refreshing = asyncio.Lock()
        self._config: Any = None
        self._token_file: str | None = None
        self._authorization: str | None = None
        self._fresh_until = self._loaded_at = 0.0
        self.server = self.namespace = ""

    async def load(self) -> None:
        self.kubeconfig = Kubeconfig(self._connection)
        await asyncio.to_thread(self._load)

    def session(self, *middlewares: aiohttp.ClientMiddlewareType, keep_alive: float = 25) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=Connector(ssl=self._tls, limit=0, keepalive_timeout=keep_alive),
            headers={"User-Agent": f"addon-operator/{__version__}"},
            skip_auto_headers=["Accept-Encoding"],  # gzip costs both sides more than it saves inside a cluster
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[*middlewares, self._authenticate],
            proxy=self._config.proxy,
            read_bufsize=2**20,
        )

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if time.monotonic() > self._fresh_until:
            async with self._refreshing:
                if time.monotonic() > self._fresh_until:
                    await self._renew()
        if self._authorization and str(request.url).startswith(self._origin):
            request.headers["Authorization"] = self._authorization
        request.server_hostname = self._config.tls_server_name
        reply = await send(request)
        if reply.status == 401 and time.monotonic() > self._loaded_at + 1:
            self._fresh_until = 0  # replaced before its time: read everything again
        return reply

    async def _renew(self) -> None:
        try:
            await asyncio.to_thread(self._refresh if self._fresh_until else self._load)
        except Exception as error:  # a file that is being rewritten, or a plugin that fails, may work next time
            raise ApiError(0, f"cannot renew the credentials: {error}", sent=False) from None

    def _refresh(self) -> None:
        settings = self._config.auth_settings().get("BearerToken")
        self._authorization = settings["value"].strip() if settings else None
        if self._token_file:
            self._authorization = f"Bearer {Path(self._token_file).read_text().strip()}"
        self._fresh_until = time.monotonic() + _TOKEN_SECONDS

    def _load(self) -> None:
        with deferring(*_SELDOM_NEEDED), hiding("google.auth"):  # for a provider that helm has dropped
            import kubernetes

        config: Any = kubernetes.config  # only some of its functions are annotated
        merged, loaded = self.kubeconfig.read(), kubernetes.client.Configuration()
        loaded.proxy = None
        try:
            config.load_kube_config_from_dict(merged.document(), None, loaded, persist_config=False)
            self._trust(loaded)
        except Exception as error:  # the library raises whatever its parsers do
            raise OperatorError(f"cannot use the kubeconfig: {(str(error) or repr(error)).splitlines()[0]}") from None
        self._config, self._loaded_at = loaded, time.monotonic()
        self.server, self.namespace = loaded.host, merged.context["namespace"]
        self._origin = f"{URL(self.server).origin()}/"
        self._token_file = merged.user.get("tokenFile")
        self._refresh()

    def _trust(self, loaded: Any) -> None:
        if not loaded.verify_ssl:
            self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        elif loaded.ssl_ca_cert:
            self._tls.load_verify_locations(loaded.ssl_ca_cert)
        else:
            self._tls.load_default_certs()
        if loaded.cert_file:
            self._tls.load_cert_chain(loaded.cert_file, loaded.key_file)

    @property
    def verifies_tls(self) -> bool:
        return self.server.startswith("https:") and self._tls.verify_mode == ssl.CERT_REQUIRED
