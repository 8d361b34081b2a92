"""Following a git repository with many modules."""

import statistics
import time

from benchmarks.meter import Figures, start
from benchmarks.modules import lay_out
from tests.harness import Operator, Tree, until
from tests.harness.following import ModuleSource, module_sources_served
from tests.harness.observing import debug, is_idle
from tests.harness.remotes import GitServer

_CHANGES = 5


def measure(op: Operator, tree: Tree, count: int) -> Figures:
    with module_sources_served(op.cluster), GitServer(tree.root / "git") as repo:
        lay_out(op, repo.tree, count)
        repo.commit()
        ModuleSource(op, repo, ref={"branch": "main"}, interval="1h")
        start(op, 60 + 10 * count)
        last, times, hooks_before = f"app{count - 1}", [], len(op.records())
        for size in range(1, _CHANGES + 1):
            until(lambda: is_idle(op), "all is done")
            time.sleep(1)
            repo.tree.write(next(repo.tree.modules.glob(f"*-{last}")) / "values.yaml", {last: {"size": size}})
            repo.commit()
            began = time.perf_counter()
            debug(op, "/source/platform/sync", "POST")
            until(lambda size=size: op.configmap(last)["data"]["size"] == str(size), "it is live", every=0.01)
            times.append(time.perf_counter() - began)
        ran = [r for r in op.records()[hooks_before:] if r["msg"] == "Hook succeeded" and r.get("module") != last]
        connections, sent = repo.relay.connections, len(repo.relay.sent)
        debug(op, "/source/platform/sync", "POST")
        op.stop()
        return {
            "A commit to the last module is live, from the look for it, s": statistics.median(times),
            "Hooks of other modules that ran": len(ran),
            "Connections for a look at an unchanged source": repo.relay.connections - connections,
            "Bytes sent in it": len(repo.relay.sent) - sent,
        }
