"""Measures an operator together with its hooks, helm and workers."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from tests.harness import Operator

Figures = dict[str, float]  # the name ends in its unit


def shown(figure: float) -> str:
    return f"{figure:.0f}" if figure >= 10 else f"{figure:.2g}"


def start(op: Operator, timeout: float) -> None:
    """With every rate limit out of the way, so that no operator is measured while it waits for its own."""
    clients = ("KUBE_CLIENT", "HELM_MONITOR_KUBE_CLIENT", "OBJECT_PATCHER_KUBE_CLIENT")
    limits = {f"{client}_{limit}": 5000 for client in clients for limit in ("QPS", "BURST")}
    op.start(wait=False, KUBE_CONFIG=op.cluster.kubeconfig, HELM_BURST_LIMIT=100_000, **limits)
    op.converged(timeout)


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _sum_over_family(op: Operator, of: Callable[[psutil.Process], float]) -> float:
    parent = psutil.Process(op.process.pid) if op.running() else None
    return _sum_over([parent, *parent.children(recursive=True)] if parent else [], of)


def _sum_over(processes: list[psutil.Process], of: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += of(process)
    return total


def bare_helm_megabytes() -> float:
    """Of the helm processes that the benchmark has started itself."""
    return _sum_over(psutil.Process().children(), lambda one: one.name() == "helm" and one.memory_full_info().pss) / 1e6


def cpu_seconds(op: Operator) -> float:
    """Children that have ended count too."""

    def used(process: psutil.Process) -> float:
        times = process.cpu_times()
        return times.user + times.system + times.children_user + times.children_system

    return _sum_over_family(op, used)


def megabytes(op: Operator) -> float:
    """Proportional set size, in which pages that processes share count once."""
    return _sum_over_family(op, lambda process: process.memory_full_info().pss) / 1e6


@dataclass
class Extremes:
    megabytes: float = 0
    healthz_seconds: float = 0


@contextmanager
def extremes(op: Operator, memory: Callable[[], float] | None = None) -> Iterator[Extremes]:
    """The most memory, and the slowest /healthz since its first answer, in two samples a second."""
    found, over = Extremes(), threading.Event()

    def sample() -> None:
        answered = False
        while not over.wait(0.5):
            found.megabytes = max(found.megabytes, memory() if memory else megabytes(op))
            began = time.perf_counter()
            answered |= op.http("/healthz") is not None
            if answered:
                found.healthz_seconds = max(found.healthz_seconds, time.perf_counter() - began)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield found
    finally:
        over.set()
        sampler.join()
