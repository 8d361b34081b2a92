"""What `module snapshots` and `global snapshots` show."""

import asyncio

from addon_operator.documents import jsonio
from addon_operator.documents.jsonio import Json
from addon_operator.hooks.snapshots import Snapshot
from addon_operator.release.masking import masked_item
from addon_operator.runtime.dispatch.hook_set import HookSet
from addon_operator.values.masking import Masker


async def snapshot_dump(hooks: HookSet, masker: Masker | None) -> dict[str, Json]:
    """By hook and binding."""
    dump = {}
    for hook, watched in list(hooks.watched.items()):
        if watched or hooks.module:
            bindings = {one.binding.name: await _of(one.monitor.snapshot, masker) for one in watched if one.monitor}
            dump[hook.name] = bindings or None
    return dump


async def _of(snapshot: Snapshot, masker: Masker | None) -> Json:
    counters = {"sinceStart": snapshot.since_start, "sinceLastExecution": snapshot.since_last_read}
    kinds = ("added", "modified", "deleted", "cleaned")
    counts = {name: {"count": c.total()} | {kind: c[kind] for kind in kinds} for name, c in counters.items()}
    counts["sinceStart"]["count"] = len(snapshot.items)
    text, of_secrets = b"".join(snapshot.render()), snapshot.kind == "Secret"

    def items() -> Json:
        found = jsonio.loads(text)
        return [masked_item(item, masker, of_secret=of_secrets) for item in found] if masker else found

    return {"snapshot": await asyncio.to_thread(items), "operations": counts}
