"""What following the health of many modules costs, at rest and in a crash loop."""

import time

from benchmarks.meter import Figures, megabytes
from tests.harness import Operator, Proxy, Tree, until
from tests.harness.objects import Objects, chart, deployment, having
from tests.harness.observing import statuses
from tests.harness.releasing import install_module_configs

_SECONDS = 60


def measure(op: Operator, tree: Tree, count: int) -> Figures:
    install_module_configs(op.cluster)
    live, workloads = Objects(op.cluster, op.namespace), [having(deployment(), name=f"app{n}") for n in range(count)]
    for workload in workloads:
        tree.module(f"100-{workload['metadata']['name']}", template=chart(workload))

    def report(workload: object, ready: int) -> None:
        counts = {"replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready}
        op.cluster.patch(f"{live.path(workload)}/status", {"status": {"observedGeneration": 1} | counts})

    with Proxy(op.cluster) as proxy:
        op.start(wait=False, KUBECONFIG=proxy.kubeconfig)
        op.converged(60 + 10 * count)
        for workload in workloads:
            report(workload, 1)
        until(lambda: all(status["health"] == "Healthy" for status in statuses(op).values()), "all are healthy")
        time.sleep(10)
        proxy.requests.clear()
        time.sleep(_SECONDS)
        reads = [request for request in proxy.requests if "/deployments" in request.path or "/pods" in request.path]
        figures = {
            "Memory with a healthy workload in each module, MB": megabytes(op),
            "Reads of workloads in a minute at rest, but for renewing watches": sum(not r.watch for r in reads),
        }
        proxy.requests.clear()
        for second in range(_SECONDS):
            report(workloads[0], second % 2)
            time.sleep(1)
        writes = [request for request in proxy.requests if request.method != "GET" and "/leases" not in request.path]
    return figures | {"Status writes and Events in a minute of a crash loop": len(writes)}
