"""Real charts, under the operator and under bare helm. Their hook Jobs succeed on a simulated node."""

import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.meter import Figures, bare_helm_megabytes, extremes, seconds, start
from tests.harness import Operator, Tree, until
from tests.harness.observing import debug, is_idle
from tests.harness.tree import camel

_AT_ONCE, _REPEATS, _PATIENCE = 5, 3, 600
# Added to each chart, since no value is common to all of them.
_TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: benchmark}
data: {one: "{{ (.Values.global).one }}"}
"""


def _copy(charts: Path, tree: Tree) -> dict[str, Path]:
    """By name, the largest first."""
    found = [file.parent for file in charts.glob("*/Chart.yaml")]
    found.sort(key=lambda chart: -sum(file.stat().st_size for file in chart.rglob("*")))
    copies = {chart.name: tree.modules / f"100-{chart.name}/vendor" for chart in found}
    for chart in found:
        shutil.copytree(chart, copies[chart.name])
        tree.write(copies[chart.name] / "templates/benchmark.yaml", _TEMPLATE)
    return copies


def _raise_versions(chart: Path, step: int) -> None:
    """Charts put their version in a label of every object. A subchart's must go on fitting its dependency."""
    for file in chart.rglob("Chart.yaml"):
        version = rf"\1.{100 + step}" if file.parent == chart else rf"\1\2+{step}"
        file.write_text(re.sub(r"(?m)^version: *[\"']?(v?\d+\.\d+)(\.\d+).*", f"version: {version}", file.read_text()))


def _upgrades(copies: dict[str, Path], upgrade: Callable[[list[str], int], None]) -> Figures:
    """`upgrade` gets the charts, and a new value for the one object or else 0."""
    names, largest = [*copies], [*copies][:1]

    def every_object(some: list[str], number: int) -> None:
        for name in some:
            _raise_versions(copies[name], 10 * len(some) + number)
        upgrade(some, 0)

    return {
        "Upgrade of every object of all, s": _median(partial(every_object, names)),
        "Every object of the largest, s": _median(partial(every_object, largest)),
        "One object of the largest, s": _median(partial(upgrade, largest)),
    }


def _median(change: Callable[[int], None]) -> float:
    times = []
    for number in range(1, _REPEATS + 1):
        time.sleep(2)
        times.append(seconds(partial(change, number)))
    return statistics.median(times)


def _create_crds(op: Operator, chart: Path) -> None:
    """Left to itself, Helm 4 does not wait until they are served, and fails on a busy machine."""
    files = [file for file in chart.rglob("crds/*.yaml") if "templates" not in file.parts]
    if flags := [f"--filename={file}" for file in files if "kind: CustomResourceDefinition" in file.read_text()]:
        names = op.cluster.tool("kubectl", "create", "--validate=false", "--output=name", *flags).split()
        op.cluster.tool("kubectl", "wait", "--for=condition=Established", *names)


def measure_helm(op: Operator, tree: Tree, charts: Path) -> Figures:
    copies = _copy(charts, tree)
    tuning = {
        "GOGC": "400",
        "GOMEMLIMIT": "100MiB",
        "HELM_QPS": "200",
        "HELM_BURST_LIMIT": "100000",
        "KUBECACHEDIR": str(tree.root / "cache"),
    }
    env = os.environ | tuning | {"KUBECONFIG": str(op.cluster.kubeconfig)}
    is_helm_4 = op.cluster.tool("helm", "version", "--short").startswith("v4")
    flags = ["--take-ownership", "--skip-crds", "--disable-openapi-validation", *["--server-side=false"] * is_helm_4]

    def helm(names: list[str], *command: str) -> None:
        def one(name: str) -> None:
            if command[0] == "install":
                _create_crds(op, copies[name])
            arguments = ["helm", *command, name, copies[name], "-n", name, *flags]
            done = subprocess.run(arguments, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(one, names))

    def upgrade(names: list[str], one: int) -> None:
        helm(names, "upgrade", "--reset-values", f"--set=global.one={one}")

    with extremes(op, bare_helm_megabytes) as seen:
        figures = {"Install, s": seconds(lambda: helm([*copies], "install", "--create-namespace"))}
        figures |= _upgrades(copies, upgrade)
    return figures | {"Peak memory, helm included, MB": seen.megabytes}


def measure(op: Operator, tree: Tree, charts: Path) -> Figures:
    copies = _copy(charts, tree)
    for name in copies:
        folder = tree.module(f"100-{name}", template=None)
        tree.write(folder / "module.yaml", {"namespace": name, "chart": {"path": "vendor"}})
    largest = next(iter(copies))

    def upgrade(names: list[str], one: int) -> None:
        def revisions() -> int:
            return op.log().count(" is at revision ")

        before = revisions()
        if one:
            op.configure(**{camel(largest): {"global": {"one": one}}})
        else:
            debug(op, "/reload", "POST")
        until(lambda: revisions() >= before + len(names), "they are upgraded", _PATIENCE, every=0.02)

    with extremes(op) as seen:
        figures = {"Install, s": seconds(lambda: start(op, _PATIENCE))}
        figures |= _upgrades(copies, upgrade)
        until(lambda: is_idle(op), "all is done")
        op.stop()
        figures["Restart with no change, s"] = seconds(lambda: start(op, _PATIENCE))
    for name in copies:
        last = 1 + _REPEATS * (3 if name == largest else 1)
        assert op.revisions(name, name)[-1] == (last, "deployed"), f"needless or missing upgrades of {name}"
    return figures | {"Peak memory, helm included, MB": seen.megabytes}
