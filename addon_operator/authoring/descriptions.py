"""Plain text for the answers of `module history` and `module describe`."""

from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import Any

from addon_operator.authoring.tables import columns, health_of, printable

_MOST_PATHS = 6


def history_text(revisions: Sequence[Mapping[str, Any]]) -> str:
    if not revisions:
        return "There are no revisions."
    rows = [(str(one["revision"]), _time(one["time"]), one["status"], one["chart"], _story(one)) for one in revisions]
    return columns([("REVISION", "TIME (UTC)", "STATUS", "CHART", "CAUSE"), *rows])


def _story(revision: Mapping[str, Any]) -> str:
    changed, objects = revision["changed"], revision["objects"]
    more = f" and {len(changed) - _MOST_PATHS} more" if len(changed) > _MOST_PATHS else ""
    is_telling = revision["description"] not in ("", "Install complete", "Upgrade complete")
    lines: list[Any] = [
        revision["cause"],
        revision["source"] and f"source: {revision['source']}",
        changed and f"changed: {', '.join(changed[:_MOST_PATHS])}{more}",
        objects and f"objects: {', '.join(f'{count} {action}' for action, count in objects.items())}",
        is_telling and f"helm: {' '.join(revision['description'].split())[:200]}",
    ]
    return "\n".join(filter(None, lines))


def description_text(module: Mapping[str, Any]) -> str:
    facts = {
        "Module:": module["name"],
        "Phase:": ": ".join(filter(None, (module["phase"], module["message"]))),
        "Health:": ": ".join(filter(None, (health_of(module), module["healthMessage"]))),
        "Enabled:": module["enabled"],
        "Chart:": module["chart"] and f"{module['chart']} {module['chartVersion']}",
        "Release:": module["release"] and f"{module['release']}, revision {module['revision']}",
        "Source:": module["source"],
    }
    objects = [(one["health"], "\n".join([one["message"], *map(_bulleted, one["clues"])])) for one in module["objects"]]
    sections = {
        "Unhealthy objects": columns(objects),
        "Kept objects": printable("\n".join(module["kept"])),
        "Failing hooks": printable("\n".join(module["failingHooks"])),
        "Last revisions": module["revisions"] and history_text(module["revisions"]),
        "Warning events": columns([(_time(one["time"]), one["reason"], one["message"]) for one in module["warnings"]]),
    }
    head = columns([(label, text) for label, text in facts.items() if text])
    return "\n\n".join([head, *(f"{title}:\n{indent(text, '  ')}" for title, text in sections.items() if text)])


def _bulleted(text: str) -> str:
    return "- " + text.replace("\n", "\n    ")


def _time(timestamp: str) -> str:
    return timestamp.replace("T", " ").removesuffix("Z")
