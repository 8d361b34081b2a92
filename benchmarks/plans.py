"""`plan` for many modules, beside rendering them all with bare helm."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.meter import Figures, seconds, start
from benchmarks.modules import lay_out
from tests.harness import Operator, Tree

_RUNS = 3


def measure(op: Operator, tree: Tree, count: int) -> Figures:
    lay_out(op, tree, count)
    start(op, 60 + 10 * count)
    op.stop()

    def plan(upgrades: int) -> None:
        assert f"{upgrades} to upgrade" in op.ask("plan")

    def render(module: Path) -> None:
        op.cluster.tool("helm", "template", module, "--set=global.tag=v2")

    def render_all() -> None:
        with ThreadPoolExecutor(5) as pool:
            list(pool.map(render, tree.modules.glob("*/")))

    op.configure(app0={"size": 1})
    figures = {"Plan with one module changed, s": statistics.median(seconds(lambda: plan(1)) for _ in range(_RUNS))}
    op.configure(**{"global": {"tag": "v2"}})
    figures["Plan with all changed, s"] = statistics.median(seconds(lambda: plan(count)) for _ in range(_RUNS))
    figures["Rendering all with bare helm, s"] = statistics.median(seconds(render_all) for _ in range(_RUNS))
    return figures
