"""Bounds the memory that a binding's events take while they wait for its hook."""

from collections.abc import Sequence

from addon_operator.hooks.snapshots import Event, Key

LIMIT = 64 * 2**20
COLLAPSED = "more than 64 MB of its events wait, so successive Modified events of an object collapse into the last"

_OVERHEAD = 500  # bytes, of the Python objects around an event's text


def _size(event: Event) -> int:
    return _OVERHEAD + len(event.item.object or b"") + len(event.item.result or b"")


class Backlog:
    """Measuring all waiting events is slow, so it is due only when enough have arrived that could collapse."""

    def __init__(self) -> None:
        self._arrived = 0

    def is_due_after(self, event: Event | None) -> bool:
        if event and event.type == "Modified":
            self._arrived += _size(event)
        if due := self._arrived > LIMIT // 8:
            self._arrived = 0
        return due


def superseded(events: Sequence[Event]) -> set[int]:
    """The `id` of each of one binding's waiting events that is to be dropped. None while they are within the limit."""
    found: set[int] = set()
    latest: dict[Key, Event] = {}
    for event in events if sum(map(_size, events)) > LIMIT else ():
        before, latest[event.item.key] = latest.get(event.item.key), event
        if before and before.type == event.type == "Modified":
            found.add(id(before))
    return found
