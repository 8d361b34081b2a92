"""The part of each webhook's path that cannot be guessed, so that only the API server can drive a hook.

These parts are kept in the registrations alone, from which the next process reads them back. Each route has its own:
many more can read a CRD than a webhook configuration, and they learn nothing of the others.
"""

import hmac
import re
import secrets
from collections.abc import Callable, Iterable

from addon_operator.documents.jsonio import Json

_PATH = re.compile(r"/([0-9a-f]{32})(/.+)")


def address_in(client_config: Json) -> str:
    return str(client_config.get("url") or client_config.get("service", {}).get("path", ""))


class SecretPaths:
    """`mask` is told of all secret parts, since the API server names the whole address when a call fails."""

    def __init__(self, base_url: str, mask: Callable[[Iterable[str]], None]) -> None:
        self._base_url, self._mask = base_url.rstrip("/"), mask
        self._parts: dict[str, str] = {}  # by route

    def path_of(self, route: str) -> str:
        self._keep(route, secrets.token_hex(16))
        return f"/{self._parts[route]}{route}"

    def learn(self, client_config: Json) -> None:
        """Go on with the path that is registered, if it has a secret part."""
        if found := _PATH.fullmatch(address_in(client_config).removeprefix(self._base_url)):
            self._keep(found[2], found[1])

    def route_at(self, path: str) -> str | None:
        found = _PATH.fullmatch(path)
        return found[2] if found and hmac.compare_digest(found[1], self._parts.get(found[2], "")) else None

    def _keep(self, route: str, part: str) -> None:
        if route not in self._parts:
            self._parts[route] = part
            self._mask(self._parts.values())
