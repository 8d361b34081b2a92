"""What the operator's process holds, and how much of the machine the whole run takes."""

import os
import re
import threading
import time
from contextlib import suppress

import psutil

# How much each may grow. Sockets include the pool of idle connections, whose size follows the last burst.
ALLOWANCE = {"memory, MB": 8, "sockets": 20, "other descriptors": 4, "tasks": 4, "temporary files": 4, "processes": 2}


def measure(op):
    """The least of several looks, since a scheduled hook or a periodic read may be under way at any one."""
    looks = []
    while len(looks) < 8:
        with suppress(psutil.NoSuchProcess):
            looks.append(_look(op))
        time.sleep(0.4)
    return dict(zip(ALLOWANCE, map(min, zip(*looks, strict=True)), strict=True))


def _look(op):
    process = psutil.Process(op.process.pid)
    sockets = len(process.net_connections("all"))
    # Helm's cache of the server's APIs is filled when helm first needs it, and has a fixed size.
    files = sum(len(f) + len(d) for at, d, f in os.walk(op.env["ADDON_OPERATOR_TMP_DIR"]) if "kube-cache" not in at)
    return (
        round(process.memory_info().rss / 2**20, 1),
        sockets,
        process.num_fds() - sockets,
        int(re.search(r"^addon_operator_internal_tasks (\d+)", op.http("/metrics"), re.M)[1]),
        files,
        len(process.children(recursive=True)),
    )


def cpu_seconds():
    """Of this process and all that it has started."""
    total, own = 0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def record_memory(op, path):
    """Adds a line to the file every ten seconds, until the run ends."""

    def record(started):
        with path.open("w", buffering=1) as file:
            print("seconds,pid,memory_mb,cpu_seconds_of_the_run", file=file)
            while True:
                with suppress(psutil.NoSuchProcess):
                    process = psutil.Process(op.process.pid)
                    seconds, memory = time.monotonic() - started, process.memory_info().rss / 2**20
                    print(f"{seconds:.0f},{process.pid},{memory:.1f},{cpu_seconds():.0f}", file=file)
                time.sleep(10)

    threading.Thread(target=record, args=[time.monotonic()], daemon=True).start()


def growth(before, after):
    grown = (name for name, allowed in ALLOWANCE.items() if after[name] > before[name] + allowed)
    return [f"{name} grew from {before[name]} to {after[name]}" for name in grown]
