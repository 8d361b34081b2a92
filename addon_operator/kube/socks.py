"""Connections through a SOCKS5 proxy, which aiohttp cannot make by itself."""

from typing import Any

import aiohttp
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError
from yarl import URL

from addon_operator.kube.connectors import Connector, NotSent

_DEFAULT_PORT = 1080


class SocksConnector(Connector, ProxyConnector):
    def __init__(self, proxy: URL, **options: Any) -> None:
        port = proxy.port or _DEFAULT_PORT
        super().__init__(host=proxy.host, port=port, username=proxy.user, password=proxy.password, rdns=True, **options)

    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        try:
            return await super().connect(*arguments, **options)
        except (ProxyError, ProxyConnectionError, ProxyTimeoutError, OSError) as error:
            raise NotSent(f"cannot connect through the SOCKS proxy: {error}") from None
