"""Fires crontabs."""

import asyncio
import time
from collections.abc import Callable, Sequence

from addon_operator.hooks.config.crontab import Crontab

_LONGEST_SLEEP = 60  # the wall clock may be set while we sleep


async def tick(entries: Sequence[tuple[Crontab, Callable[[], None]]]) -> None:
    """Entries that are due together fire in the given order. Times that were missed fire once."""
    due = [crontab.next_after(time.time()) for crontab, _ in entries]
    while pending := [at for at in due if at is not None]:
        await asyncio.sleep(min(min(pending) - time.time(), _LONGEST_SLEEP))
        now = time.time()
        for index, (crontab, fire) in enumerate(entries):
            if (at := due[index]) is not None and at <= now:
                due[index] = crontab.next_after(now)
                fire()
