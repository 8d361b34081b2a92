"""Reading the requests of commands, and answering in the format that they ask for."""

from collections.abc import Callable

from aiohttp import web

from addon_operator.documents import jsonio, yamlio
from addon_operator.documents.jsonio import Json


def is_on(request: web.Request, switch: str) -> bool:
    return request.query.get(switch, "").lower() in ("1", "t", "true")


async def body_of(request: web.Request) -> Json:
    return jsonio.loads(await request.read() or b"{}")


def reply(request: web.Request, value: Json, as_text: Callable[[Json], str] | None = None) -> web.Response:
    format = request.match_info["format"]
    if format == "yaml":
        return web.Response(text=yamlio.dump(value), content_type="application/yaml")
    if format == "text" and as_text:
        return web.Response(text=as_text(value))
    return web.Response(
        body=jsonio.dumps(value) + b"\n", content_type="text/plain" if format == "text" else "application/json"
    )
