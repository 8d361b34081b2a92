"""Batch hooks: one executable that holds several hooks, and describes them for `hook list` and `hook config`."""

import re
from dataclasses import dataclass, replace

from addon_operator.documents import jsonio
from addon_operator.documents.text import decode
from addon_operator.errors import InvalidInput
from addon_operator.hooks.config import binding_items as items
from addon_operator.hooks.config.bindings import EVENTS, MAIN_QUEUE, MODULE_ORDERS, HookConfig, Kubernetes, Schedule
from addon_operator.hooks.fields import Fields, Reading, shown

READINESS_ARGUMENTS = ("hook", "ready")

_GROUP = "main"
_GLOBAL_ORDERS = {"onStartup": "onStartup", "beforeHelm": "beforeAll", "afterHelm": "afterAll"}
_MODULE_ORDERS = {key: key for key in ("onStartup", *MODULE_ORDERS)}


@dataclass(frozen=True)
class BatchEntry:
    name: str
    arguments: tuple[str, ...]
    config: HookConfig


def is_batch_listing(output: bytes) -> bool:
    """Whether this is how a batch answers `hook list`."""
    return re.search(rb"Found [1-9][0-9]{0,3} items", output) is not None


def parse_batch(output: bytes, source: str, file_name: str, *, is_global: bool) -> list[BatchEntry]:
    """Read the answer to `hook config`. `file_name` is the executable's own hook name.

    The caller checks that a module has at most one entry with READINESS_ARGUMENTS.
    """
    try:
        document = jsonio.loads(decode(output, source))
    except ValueError as error:
        raise InvalidInput(source, f"`hook config` did not print JSON: {error}") from error
    if not isinstance(document, dict | list):
        raise InvalidInput(source, f"`hook config` must print a map or a list, not {shown(document)}")
    reading = Reading(source, lenient=True)
    top = reading.fields({"hooks": document} if isinstance(document, list) else document)
    assert top is not None
    top.choice("version", ("v1",))
    readiness = top.section("readiness")
    entries = []
    for index, hook in enumerate(top.sections("hooks", required=readiness is None)):
        metadata = hook.section("metadata")
        name = ("-" if is_global else ":").join((file_name, metadata.text("name") if metadata else "", str(index)))
        entries.append(BatchEntry(name, ("hook", "run", str(index)), _read_entry(hook, is_global)))
    if readiness:
        entries.append(BatchEntry(f"{file_name}-readiness", READINESS_ARGUMENTS, _read_entry(readiness, is_global)))
    reading.finish()
    return entries


def _read_entry(hook: Fields, is_global: bool) -> HookConfig:
    orders = {name: hook.integer(key, 0) for key, name in (_GLOBAL_ORDERS if is_global else _MODULE_ORDERS).items()}
    config = HookConfig(
        orders={name: order for name, order in orders.items() if order is not None},
        schedules=tuple(_read_schedule(item) for item in hook.sections("schedule")),
        kubernetes=tuple(_read_kubernetes(item) for item in hook.sections("kubernetes")),
    )
    if settings := hook.section("settings"):
        nanoseconds = settings.integer("executionMinInterval", 0)
        burst = settings.integer("executionBurst", 0) or 1
        config = replace(config, min_interval=nanoseconds / 1e9 if nanoseconds else None, burst=burst)
    return items.link_snapshots(config, hook.reading, f"{hook.path}: ")


def _read_schedule(item: Fields) -> Schedule:
    return Schedule(
        name=item.text("name", "schedule"),
        crontab=items.read_crontab(item),
        queue=item.text("queue", MAIN_QUEUE),
        group=_GROUP,
    )


def _read_kubernetes(item: Fields) -> Kubernetes:
    events = frozenset(EVENTS if item.flag("executeHookOnEvent", True) else ())
    return replace(items.read_kubernetes(item, events, keep_objects=False), group=_GROUP)
