"""Plain text for the answers of `status` and `module values --explain`."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from addon_operator.modules.source_directory import short

STATUS_HEADINGS = ("MODULE", "PHASE", "HEALTH", "REVISION", "DURATION", "MESSAGE")

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_WIDEST_ALIGNED = 60


def printable(text: str) -> str:
    """Hooks, charts and values must not drive the terminal. Line breaks stay."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def columns(rows: Sequence[Sequence[str]]) -> str:
    """The last column may have several lines. A very long cell moves only its own row."""
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_ALIGNED), default=0)
        for column in zip(*rows, strict=True)
    ]
    lines = []
    for *cells, last in rows:
        head = "".join(f"{cell:{width}}  " for cell, width in zip(cells, widths, strict=False))
        lines.append(printable(head + last.strip().replace("\n", "\n" + " " * len(head))).rstrip())
    return "\n".join(lines)


def status_row(module: Mapping[str, Any]) -> tuple[str, ...]:
    duration = "-" if module["duration"] is None else f"{module['duration']:.1f}s"
    message = "; ".join(filter(None, (module["message"], module["healthMessage"])))
    return module["name"], module["phase"], health_of(module), str(module["revision"] or "-"), duration, message


def health_of(module: Mapping[str, Any]) -> str:
    return "-" if module["health"] == "Unknown" and not module["revision"] else str(module["health"])


def holdup(status: Mapping[str, Any]) -> str:
    """What is wrong with the operator as a whole. Starting is not wrong, however long it takes."""
    return "" if status["reason"] == "Starting" else str(status["message"])


def status_summary(status: Mapping[str, Any]) -> str:
    if holdup(status):
        return printable(f"Held up: {status['message']}")
    if failed := [module["name"] for module in status["modules"] if module["phase"] == "Failed"]:
        return printable(f"Failing: {', '.join(failed)}.")
    if failing := [source["name"] for source in status["sources"] if not source["ready"]]:
        return printable(f"Sources that are not ready: {', '.join(failing)}.")
    degraded = ", ".join(module["name"] for module in status["modules"] if module["health"] == "Degraded")
    state = "Converged." if status["ready"] and not status["converging"] else "Converging."
    return printable(f"{state} Degraded: {degraded}.") if degraded else state


def status_text(status: Mapping[str, Any]) -> str:
    rows = [status_row(module) for module in status["modules"]]
    parts = [columns([STATUS_HEADINGS, *rows]) if rows else "There are no modules."]
    if status["sources"]:
        parts.append(sources_text(status["sources"]))
    if gone := [(one["name"], one["namespace"], one["message"]) for one in status["gone"]]:
        parts.append(columns([("RELEASE WITHOUT A MODULE", "NAMESPACE", "MESSAGE"), *gone]))
    if kept := [(one["kind"], one["namespace"] or "-", one["name"], one["module"]) for one in status["kept"]]:
        parts.append(columns([("KEPT OBJECT", "NAMESPACE", "NAME", "FROM MODULE"), *kept]))
    return "\n\n".join([*parts, status_summary(status)])


def sources_text(sources: Sequence[Mapping[str, Any]]) -> str:
    rows = [(s["name"], str(s["ready"]), short(s["revision"]) or "-", s["approval"], s["message"]) for s in sources]
    return columns([("SOURCE", "READY", "REVISION", "APPROVAL", "MESSAGE"), *rows]) if rows else ""


def origins_text(origins: Iterable[Mapping[str, Any]]) -> str:
    return columns(
        [(f"{o['path']} = {json.dumps(o['value'], ensure_ascii=False)}", f"# {o['source']}") for o in origins]
    )
