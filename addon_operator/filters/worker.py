"""The process that runs jq filters.

libjq holds the GIL, cannot be interrupted and aborts when memory runs out, so it is kept out of the operator. The
kernel enforces both limits by killing this process, and the pool reads the cause from the exit status.

A message is its length and then a marshalled value. A request is (program, documents). The reply is a string if the
program does not compile; otherwise it lists, for each document, the result (bytes) or an error (a string).
"""

import functools
import json
import marshal
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

import jq

from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.filters.dialect import prelude
from addon_operator.filters.messages import HEADER, encode

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_PAST_A_DOUBLE = b"0" * 16
_COMPILE_ERROR = re.compile(r"^jq: error: (.*?)(?: at <top-level>, line (\d+)(?:, column (\d+))?:)?$", re.MULTILINE)
_LONGEST_ERROR = 1000


class _Filter:
    def __init__(self, program: str) -> None:
        self._program = program
        self._values = jq.compile(f"{prelude(program)}\n{program}")

    @functools.cached_property
    def _texts(self) -> Any:
        return jq.compile(f"def _outputs: {prelude(self._program)}\n{self._program}\n\n; _outputs | tojson")

    def apply(self, document: bytes) -> bytes | str:
        try:
            text = document.decode()
            result = _as_one(self._values.input_text(text).all())
            # The binding passes numbers through a double. Having libjq print them keeps long integers, but doubles
            # the cost, so it is done only for a result that may hold one.
            if _PAST_A_DOUBLE in result.translate(_DIGITS_TO_ZERO):
                return _as_one([json.loads(item, parse_float=_number) for item in self._texts.input_text(text)])
            return result
        except ValueError as error:
            return str(error)[:_LONGEST_ERROR]
        except RecursionError:
            return "the result is nested too deeply"


def _as_one(outputs: list[Json]) -> bytes:
    return jsonio.dumps(outputs[0] if len(outputs) == 1 else outputs or None)


def _number(text: str) -> int | float:
    """Go prints whole numbers below 1e21 without a fraction or an exponent."""
    number = max(-sys.float_info.max, min(float(text), sys.float_info.max))
    return int(number) if number.is_integer() and abs(number) < 1e21 else number


@functools.lru_cache(maxsize=1024)
def _compile(program: str) -> _Filter | str:
    if "\0" in program:
        return "it holds a NUL character"  # libjq would take it for the end
    try:
        return _Filter(program)
    except ValueError as error:
        found = _COMPILE_ERROR.search(str(error))
        if not found:
            return str(error)[:_LONGEST_ERROR]
        cause, line, column = found.groups()
        # The prelude takes the first line.
        return f"{cause} (line {int(line) - 1}, column {column})" if column and line != "1" else cause


def _answer(program: str, documents: list[bytes], seconds: float, parent: int) -> list[bytes | str] | str:
    signal.setitimer(signal.ITIMER_REAL, seconds)
    compiled = _compile(program)
    if isinstance(compiled, str):
        return compiled
    results = []
    for document in documents:
        if os.getppid() != parent:
            sys.exit()
        signal.setitimer(signal.ITIMER_REAL, seconds)
        results.append(compiled.apply(document))
    return results


def serve(seconds: float, memory: int) -> None:
    """Answer requests on stdin and stdout until the operator closes them, or dies."""
    parent = os.getppid()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    for kind, limit in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, memory)):
        with suppress(ValueError, OSError):  # a lower limit is in force, or this is macOS
            resource.setrlimit(kind, (limit, limit))
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    reply: object = "ready"
    while True:
        replies.write(encode(reply))
        replies.flush()
        if not (header := requests.read(HEADER.size)):
            return
        program, documents = marshal.loads(requests.read(HEADER.unpack(header)[0]))
        reply = _answer(program, documents, seconds, parent)
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    try:
        serve(float(sys.argv[1]), int(sys.argv[2]))
    except MemoryError:
        os.abort()  # as libjq does, so the pool sees one cause
