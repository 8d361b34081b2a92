"""Schemas' regular expressions. They are RE2, as in Go: another syntax than Python's, and never slow to match."""

from functools import cache
from typing import Any


@cache
def compile_pattern(pattern: str) -> Any:
    """Raises ValueError with the cause."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(cause.decode(errors="replace") if isinstance(cause, bytes) else cause) from None


def matches(pattern: str, text: str) -> bool:
    return compile_pattern(pattern).search(text) is not None
