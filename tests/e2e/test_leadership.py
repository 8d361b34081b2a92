"""Of several replicas, one works."""

import re

import psutil
import pytest

from tests.harness import Operator, cli, holds, until
from tests.harness.observing import fetch, metric

WAITING = "HA mode is enabled and waiting for acquiring the lock.\n"


def leases(op):
    return f"/apis/coordination.k8s.io/v1/namespaces/{op.namespace}/leases"


def lease(op):
    return f"{leases(op)}/addon-operator-leader-election"


def test_a_standby_follows_the_leader_and_takes_over_until_it_loses_the_lease(op, tree, cluster):
    gate = tree.root / "gate"
    tree.hook(tree.module("010-app"), "h", f"until [[ -e {gate} ]]; do sleep 0.1; done", onStartup=1)
    op.start("--pod=one", wait=False, ADDON_OPERATOR_HA="true")
    until(lambda: tree.runs("h"), "the first one leads")
    spec = cluster.get(lease(op))["spec"]
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"]) == (f"one.127-0-0-1.{op.namespace}.pod", 35)

    with Operator(cluster, tree, op.namespace) as standby:
        standby.start(wait=False, ADDON_OPERATOR_HA="true", ADDON_OPERATOR_POD="two")
        until(lambda: "Standing by" in standby.log(), "the second one stands by")
        unready = f"HA mode is enabled but the leader {spec['holderIdentity']} is not ready\n"
        assert fetch(standby.port, "/readyz")[:2] == (500, unready)
        assert (standby.http("/healthz"), standby.http("/status/converge")) == ("", "STARTUP_CONVERGE_NOT_STARTED\n")
        assert spec["holderIdentity"] in standby.http("/")
        asked = cli("status", env=standby.env)
        assert (asked.returncode, asked.stderr) == (
            1,
            "Error: this operator stands by; run the command in the leader, one\n",
        )
        gate.touch()
        until(lambda: standby.http("/readyz") == WAITING, "the standby is ready along with the leader")
        assert (metric(op, "leader"), metric(standby, "leader"), len(tree.runs("h"))) == (1, 0, 1)

        assert op.stop() == 0
        until(lambda: standby.http("/readyz") == "Startup converge done.\n", "it leads before the lease runs out", 25)
        assert (len(tree.runs("h")), op.revisions("app")) == (2, [(1, "deployed")])

        cluster.patch(lease(op), {"spec": {"holderIdentity": "another"}})
        assert standby.process.wait(20) == 0
        assert cluster.get(lease(op))["spec"]["holderIdentity"] == "another"
        assert op.deployed("app")


def test_a_lease_is_respected_until_it_is_no_longer_renewed(op, tree, cluster):
    """Its holder's clock is years behind, and it does not say whether it is ready, like the Go operator."""
    tree.hook(None, "g", onStartup=1)
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 35}
    cluster.create(leases(op), {"metadata": {"name": "addon-operator-leader-election"}, "spec": spec})
    op.start("--pod=one", ADDON_OPERATOR_HA="true")
    renewals = (f"2001-01-01T00:00:00.{count:06}Z" for count in range(1000))

    def renew():
        return cluster.patch(lease(op), {"spec": {"renewTime": next(renewals), "leaseDurationSeconds": 2}})

    holds(lambda: renew() and op.http("/readyz") == WAITING and not tree.runs(), "it stands by", 3)
    until(lambda: tree.runs(), "it leads", 20)
    assert cluster.get(lease(op))["spec"]["leaseTransitions"] == 1


def test_a_leader_that_cannot_renew_stops_its_hooks_and_exits(op, tree, proxy):
    tree.hook(None, "g", f"echo $$ >{tree.root}/pid; exec sleep 300", onStartup=1)
    op.start("--pod=one", wait=False, ADDON_OPERATOR_HA="true", KUBECONFIG=proxy.kubeconfig)
    until(lambda: tree.runs("g"), "it leads")
    proxy.stall(path="/leases/")
    assert op.process.wait(45) == 0
    assert not psutil.pid_exists(int((tree.root / "pid").read_text()))
    assert "The lease is lost" in op.log()


def test_without_high_availability_a_second_operator_waits_too(op, tree, cluster):
    """Its module fails, as before an update that mends it, and yet the one that waits becomes ready."""
    tree.hook(None, "g", onStartup=1)
    tree.hook(tree.module("010-app"), "h", "exit 1", beforeHelm=1)
    op.start(wait=False)
    until(lambda: tree.runs("g"), "the first one works")
    op.kill()
    op.start(wait=False)
    until(lambda: len(tree.runs("g")) == 2, "it takes its own Lease back")
    assert "Standing by" not in op.log()

    with Operator(cluster, tree, op.namespace) as second:
        second.start(wait=False)
        until(lambda: "Standing by" in (second.http("/readyz") or ""), "the second one sees that the leader lives")
        assert f":{op.port}" in cli("status", env=second.env).stderr and "Standby" in second.http("/")
        assert (metric(op, "leader"), metric(second, "leader"), len(tree.runs("g"))) == (1, 0, 2)
        assert op.stop() == 0
        until(lambda: len(tree.runs("g")) == 3, "it takes over before the Lease runs out", 25)


def test_without_high_availability_a_leader_that_cannot_renew_stays_and_starts_no_helm(op, tree, cluster, proxy):
    tree.hook(tree.module("010-app"), "h", beforeHelm=1)
    proxy.fail(503, path="/leases")
    op.start(wait=False, KUBECONFIG=proxy.kubeconfig)
    until(lambda: "waiting for its Lease: injected fault" in cli("status", env=op.env).stderr, "it says why it waits")
    assert fetch(op.port, "/readyz")[:2] == (500, "Startup converge in progress\n") and "Starting" in op.http("/")
    proxy.clear()
    op.converged()

    proxy.fail(503, path="/leases")
    until(lambda: "could not be renewed" in op.log(), "a renewal fails")
    op.configure(app={"x": 1})
    until(lambda: len(tree.runs("h")) == 2, "the module runs")
    holds(lambda: op.revisions("app") == [(1, "deployed")], "helm is held back", 3)
    proxy.clear()
    op.becomes("app", "app.x", 1)

    cluster.patch(lease(op), {"spec": {"holderIdentity": "another"}})
    assert op.process.wait(20) == 0


@pytest.mark.parametrize(
    ("status", "message"), [(403, "forbidden"), (500, 'Internal error occurred: failed calling webhook "a.b.c"')]
)
def test_a_lease_that_is_refused_costs_one_warning(op, tree, proxy, status, message):
    tree.module("010-app")
    proxy.fail(status, {"message": message}, path="/leases", method=None if status == 403 else "POST")
    op.start(KUBECONFIG=proxy.kubeconfig)
    assert op.deployed("app")
    assert len([record for record in op.records("warn") if re.search(r"\bleases?\b", str(record), re.I)]) == 1
