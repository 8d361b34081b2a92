"""Says which of a chart's hooks helm is waiting for, and stops a helm that waits for one that is no longer wanted."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from addon_operator.errors import OperatorError
from addon_operator.helm.release import wait
from addon_operator.helm.release.live import get_live
from addon_operator.helm.release.progress import Progress
from addon_operator.helm.release.records import Records
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.helm.render.manifests import Ref, ref_of
from addon_operator.kube.api import Api

_LOOK_EVERY_SECONDS = 2


async def follow(
    work: "asyncio.Future[None]",
    api: Api,
    records: Records,
    release: ReleaseKey,
    revision: int,
    progress: Progress,
    is_outdated: Callable[[Ref], Awaitable[bool]] | None,
) -> None:
    """Returns or raises as `work` does, unless it has to stop that: then it raises Superseded."""

    async def watch() -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            with suppress(OperatorError):  # what cannot be found out stops nothing
                if await is_waiting_in_vain():
                    return

    async def is_waiting_in_vain() -> bool:
        record = await records.record(release, revision)
        hooks = [ref_of(hook, release.namespace) for hook in await records.running_hooks(record)] if record else []
        ref = next((ref for ref in hooks if ref.kind in ("Job", "Pod")), None)
        if not (record and ref and (live := await get_live(api, ref))):
            progress.waiting_for("")
            return False
        clues = wait.clues([live, *await wait.parts_of(api, live)], await wait.warnings_in(api, ref), record.created)
        progress.waiting_for("; ".join([f"Helm waits for its hook, the {ref.title}, to complete", *clues[:3]]))
        if not (is_outdated and await is_outdated(ref)):
            return False
        # Asked last, since rendering takes time. A migration is never cut short.
        pods = [await get_live(api, ref)] if ref.kind == "Pod" else await wait.parts_of(api, live)
        return not any(map(wait.has_started, filter(None, pods)))

    watching = asyncio.create_task(watch(), name=f"hooks of {release}")
    try:
        await asyncio.wait([work, watching], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            return work.result()
        watching.result()
        raise wait.Superseded
    finally:
        work.cancel()
        watching.cancel()
        await asyncio.wait([work, watching])
        progress.waiting_for("")
