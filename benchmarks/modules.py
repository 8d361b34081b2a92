"""Installing, restarting and changing many modules."""

import json
import statistics
import time
from functools import partial
from pathlib import Path

from benchmarks.meter import Figures, cpu_seconds, extremes, megabytes, seconds, start
from tests.harness import Operator, Tree, add, patch_values, until

_IN_EACH_ORDER = 5
_IDLE_SECONDS = 70  # two terms of a watch
_TEMPLATE = (Path(__file__).parent / "workload.yaml").read_text()


def plain_hook(tree: Tree, file: Path, body: str, **config: object) -> None:
    """Unlike the tests' hooks, it does not record its runs."""
    printed = json.dumps({"configVersion": "v1"} | config)
    tree.write(file, f"#!/usr/bin/env bash\n[[ $1 != --config ]] || exec echo '{printed}'\n{body}\n", executable=True)


def lay_out(op: Operator, tree: Tree, count: int) -> Path:
    """Returns a file that grows with each converge."""
    converges = tree.write("converges", "")
    tree.common(**{"global": {"tag": "v1"}})
    plain_hook(tree, tree.global_hooks / "first.sh", ":", onStartup=1)
    plain_hook(tree, tree.global_hooks / "last.sh", f"echo >>{converges}", afterAll=1)
    for number in range(count):
        name, order = f"app{number}", 100 + number // _IN_EACH_ORDER
        module = tree.module(f"{order}-{name}", {"size": 0}, template=_TEMPLATE.replace("MODULE", name))
        tree.enabled_script(module, 'printf true >"$MODULE_ENABLED_RESULT"')
        plain_hook(tree, module / "hooks/discover.sh", patch_values(add(f"/{name}/found", "yes")), onStartup=1)
        plain_hook(tree, module / "hooks/follow.sh", ":", kubernetes=[op.watch(name, queue=name, jqFilter=".data")])
        plain_hook(tree, module / "hooks/prepare.sh", ":", beforeHelm=1)
    return converges


def measure(op: Operator, tree: Tree, count: int, *, heal: bool) -> Figures:
    converges, patience = lay_out(op, tree, count), 60 + 10 * count
    figures: Figures = {}

    def change_globals(**values: str) -> None:
        before = converges.stat().st_size
        op.configure(**{"global": values})
        until(lambda: converges.stat().st_size > before, "afterAll has run", patience, every=0.01)

    def change_one(size: int) -> None:
        op.configure(app0={"size": size})
        until(lambda: op.configmap("app0")["data"]["size"] == str(size), "the change is live", every=0.01)

    def delete_one() -> None:
        op.cluster.delete(f"{op.configmaps}/app0")
        until(lambda: op.configmap("app0"), "the object is back", 600, every=0.02)

    def rest() -> None:
        """After an edit the operator asks every `enabled` script again, which takes seconds if there are hundreds."""
        used = 1.0
        while used > 0.2:
            before = cpu_seconds(op)
            time.sleep(1.5)
            used = cpu_seconds(op) - before

    with extremes(op) as seen:
        figures["First install, s"] = seconds(lambda: start(op, patience))
    figures |= {"First install, CPU s": cpu_seconds(op), "First install, peak MB": seen.megabytes}
    op.stop()
    with extremes(op) as later:
        figures["Restart with no change, s"] = seconds(lambda: start(op, patience))
        figures["Restart with no change, CPU s"] = cpu_seconds(op)
        rest()
        figures["Global change that no chart uses, s"] = seconds(lambda: change_globals(note="unused"))
        rest()
        figures["Global change that every chart uses, s"] = seconds(lambda: change_globals(tag="v2"))
    for number in range(count):
        assert op.revisions(f"app{number}") == [(1, "superseded"), (2, "deployed")], "needless or missing upgrades"
    times = []
    for size in range(1, 8):
        rest()
        times.append(seconds(partial(change_one, size)))
    figures["One module's change is live, s"] = statistics.median(times)
    rest()
    before = cpu_seconds(op)
    time.sleep(_IDLE_SECONDS)
    figures |= {"Idle CPU, %": 100 * (cpu_seconds(op) - before) / _IDLE_SECONDS, "Idle memory, MB": megabytes(op)}
    if heal:
        figures["Deleted object is back, s"] = seconds(delete_one)
    return figures | {"Slowest /healthz among modules, ms": 1000 * max(seen.healthz_seconds, later.healthz_seconds)}
