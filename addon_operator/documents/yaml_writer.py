"""Writes block-style YAML whose strings stay strings for every reader: both of our rule sets, Helm and PyYAML.

A string goes unquoted only when it is plainly safe. Anything doubtful is written as JSON, which YAML reads too.
"""

import math
import re
from functools import lru_cache

from addon_operator.documents.jsonio import Json, for_helm
from addon_operator.documents.scalars import WITH_WORDS

_PLAIN = re.compile(r"(?:[\w/$]|--?[A-Za-z])(?:[\w./=@+*$()<>;^%~-]|:(?=[^ ])| (?=[^ #]))*")
_LIKE_A_NUMBER_OR_DATE = re.compile(r"[0-9][0-9a-fA-FxXoO_.:+tTzZ -]*")
_NOT_IN_A_BLOCK = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
# Parsers look no further than 1024 characters for the colon after a key.
_LONGEST_SIMPLE_KEY = 1000
_LONGEST_CACHED = 80


def dump(value: Json) -> str:
    """One document, with sorted keys."""
    if not value or not isinstance(value, dict | list | tuple):
        return _inline(value) + "\n"
    parts: list[str] = []
    _write(value, "", "", parts)
    return "".join(parts)


def _write(container: Json, first: str, indent: str, parts: list[str]) -> None:
    """Write a map or a list that has content. Its first line starts with `first`, and the others with `indent`."""
    inner = indent + "  "
    if isinstance(container, dict):
        for key in sorted(container):
            item = container[key]
            name = _inline(key)
            head = f"{first}{name}:" if len(name) < _LONGEST_SIMPLE_KEY else f"{first}? {name}\n{indent}:"
            if item and isinstance(item, dict | list | tuple):
                parts.append(head + "\n")
                below = inner if isinstance(item, dict) else indent
                _write(item, below, below, parts)
            else:
                parts.append(f"{head} {_leaf(item, inner)}\n")
            first = indent
        return
    for item in container:
        if item and isinstance(item, dict | list | tuple):
            _write(item, first + "- ", inner, parts)
        else:
            parts.append(f"{first}- {_leaf(item, inner)}\n")
        first = indent


def _leaf(value: Json, indent: str) -> str:
    if isinstance(value, str) and "\n" in value:
        body = value.removesuffix("\n")
        # Helm trims the space around each document, which would change a block that ends in some.
        if body and body == body.strip() and not _NOT_IN_A_BLOCK.search(body):
            lines = "\n".join(indent + line if line else "" for line in body.split("\n"))
            return f"|{'-' if body == value else ''}\n{lines}"
    return _inline(value)


def _inline(value: Json) -> str:
    if isinstance(value, str):
        return _short_string(value) if len(value) <= _LONGEST_CACHED else _string(value)
    if isinstance(value, float) and math.isfinite(value):
        text = repr(value)
        return text if "." in text else text.replace("e", ".0e")
    return for_helm(value).decode()


def _string(text: str) -> str:
    if _PLAIN.fullmatch(text) and text not in WITH_WORDS and not _LIKE_A_NUMBER_OR_DATE.fullmatch(text):
        return text
    return for_helm(text).decode()


_short_string = lru_cache(maxsize=2048)(_string)
