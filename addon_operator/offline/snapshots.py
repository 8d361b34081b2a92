"""Snapshots of a test's objects, and the events that a change of them raises."""

from collections.abc import Sequence

from addon_operator.documents.jsonio import Json
from addon_operator.filters.pool import FilterError, Filters
from addon_operator.hooks.config.bindings import Kubernetes
from addon_operator.hooks.contexts import Context
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.snapshots import Item, Snapshot, item_of
from addon_operator.offline.selection import watched


async def snapshots_of(hook: Hook, objects: Sequence[Json], filters: Filters) -> list[Snapshot]:
    """One for each of the hook's `kubernetes` bindings."""
    return [await _snapshot(hook, binding, objects, filters) for binding in hook.config.kubernetes]


async def events_for(hook: Hook, before: Sequence[Json], after: Sequence[Json], filters: Filters) -> list[Context]:
    contexts = []
    for binding in hook.config.kubernetes:
        old, new = ({item_of(object) for object in watched(binding, objects)} for objects in (before, after))
        if old == new:
            continue
        snapshot = await _snapshot(hook, binding, before, filters)
        gone = {item.key for item in old} - {item.key for item in new}
        events = [event for key in sorted(gone) for event in snapshot.remove(key)]
        for item in await _filtered(hook, binding, sorted(new - old), filters):
            events += snapshot.put(item)
        contexts += [Context(binding, event) for event in events if event.type in binding.events]
    return contexts


async def _snapshot(hook: Hook, binding: Kubernetes, objects: Sequence[Json], filters: Filters) -> Snapshot:
    seen = watched(binding, objects)
    snapshot = Snapshot(seen[0]["kind"] if seen else binding.kind, binding.keep_objects)
    for item in await _filtered(hook, binding, [item_of(object) for object in seen], filters):
        snapshot.put(item)
    return snapshot


async def _filtered(hook: Hook, binding: Kubernetes, items: list[Item], filters: Filters) -> list[Item]:
    if not binding.jq_filter or not items:
        return items
    results = await filters.apply(binding.jq_filter, [item.object or b"" for item in items])
    filtered = []
    for item, result in zip(items, results, strict=True):
        if isinstance(result, FilterError):
            raise FilterError(f"{hook.path}: binding {binding.name}, on {'/'.join(filter(None, item.key))}: {result}")
        filtered.append(item._replace(result=result))
    return filtered
