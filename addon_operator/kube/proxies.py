"""Which proxy leads to the API server. These are Go's rules, so that we take the same way as helm and kubectl."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from addon_operator.errors import OperatorError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(server: URL, proxy_url: str | None, environ: Mapping[str, str]) -> URL | None:
    """A kubeconfig's `proxy-url` always applies. The variables never apply to this machine."""
    if proxy_url:
        return _parsed(proxy_url, "proxy-url")
    variable = f"{server.scheme.upper()}_PROXY"
    proxy, exempt = (environ.get(name) or environ.get(name.lower(), "") for name in (variable, "NO_PROXY"))
    host, entries = server.raw_host or "", ["127.0.0.0/8", "::1", *exempt.lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(entry.strip(), host, str(server.port)) for entry in entries):
        return None
    return _parsed(proxy if "://" in proxy else f"http://{proxy}", variable)


def _covers(entry: str, host: str, port: str) -> bool:
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name, _, wanted_port = entry.rpartition(":") if ":" in entry else (entry, "", "")
    name = name.strip("[]").removeprefix("*")
    if not name or wanted_port not in ("", port):
        return False
    with suppress(ValueError):
        return str(ip_address(host)) == name  # an address lies in no domain
    return host == name or host.endswith("." + name.removeprefix("."))


def _parsed(text: str, source: str) -> URL:
    """The error leaves out the text, which may hold a password."""
    with suppress(ValueError):
        if (url := URL(text)).scheme in _SCHEMES and url.host:
            return url
    raise OperatorError(f"{source} must be an http://, https:// or socks5:// address")
