"""Turns what a webhook's handler did into the response for the API server."""

from __future__ import annotations

from addon_operator.sdk.changes import as_json, changes, dumps
from addon_operator.sdk.files import write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from addon_operator.sdk.context import Context


class Deny(Exception):
    """Raise it in a webhook's handler to refuse the request. The user sees its message."""


def admit(handler: Callable[[Context], object], context: Context) -> None:
    before = as_json(context.object)
    response: dict[str, Any] = {"allowed": True}
    try:
        # Ignoring `return False` would admit what its author meant to refuse.
        if handler(context) is not None:
            raise TypeError("a webhook's handler returns nothing; to refuse the request, raise Deny(message)")
    except Deny as denial:
        response = {"allowed": False, "message": str(denial)}
    else:
        if context.type == "Mutating" and (patch := changes(before, as_json(context.object))):
            from binascii import b2a_base64

            response["patch"] = b2a_base64(dumps(patch).encode(), newline=False).decode()
    if context.warnings:
        response["warnings"] = context.warnings
    write("ADMISSION_RESPONSE_PATH", [response])


def convert(handler: Callable[[Context], object], context: Context) -> None:
    version = context.raw["toVersion"].rpartition("/")[2]
    converted = []
    try:
        for original in context.request["objects"]:
            context.object = original
            group = original["apiVersion"].rpartition("/")[0]
            if handler(context) is not None:
                raise TypeError("a conversion's handler returns nothing; edit or replace context.object")
            converted.append(context.object | {"apiVersion": f"{group}/{version}"})
    except Deny as denial:
        write("CONVERSION_RESPONSE_PATH", [{"failedMessage": str(denial) or "the hook refused the conversion"}])
    else:
        write("CONVERSION_RESPONSE_PATH", [{"convertedObjects": converted}])
