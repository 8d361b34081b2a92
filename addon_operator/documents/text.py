"""Turns the bytes of a user's file into text."""

import json

from addon_operator.errors import InvalidInput


def decode(data: bytes, source: str, errors: str = "strict") -> str:
    """The text of a file, whichever Unicode encoding and line ends it was saved with."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding, errors).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InvalidInput(source, f"not valid {error.encoding.upper()} text; save it as UTF-8", line) from None
