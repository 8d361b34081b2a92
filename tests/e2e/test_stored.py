"""An update of the operator touches nothing that the released one has stored."""

import pytest
import yaml

from tests.e2e.stored.record import CRD, HERE, NAMESPACES, live_objects
from tests.harness import Operator, until
from tests.harness.objects import Objects, claim
from tests.harness.observing import is_idle
from tests.harness.releasing import reaches


@pytest.fixture
def op(cluster, tree):
    for item in yaml.safe_load_all((HERE / "objects.yaml").read_text()):
        Objects(cluster, None).create(item)
    with Operator(cluster, tree, NAMESPACES[0]) as operator:
        operator.env["ADDON_OPERATOR_MODULES_DIR"] = str(HERE / "modules")
        yield operator
        print(operator.log()[-8000:])
    cluster.request("DELETE", CRD)


def version_of(live):
    """The operator keeps notes in the labels of Helm's records, and in an annotation of a CRD from crds/."""
    if live.get("type") == "helm.sh/release.v1":
        return live["data"]
    if live["kind"] == "CustomResourceDefinition":
        return [live["metadata"][key] for key in ("uid", "generation", "labels")]
    return live["metadata"]["resourceVersion"]


def versions(cluster):
    found = (live for live in live_objects(cluster) if live.get("type") != "addon-operator.io/state")
    return {(live["kind"], live["metadata"]["name"]): version_of(live) for live in found}


def test_a_start_touches_nothing_and_later_changes_work(op, cluster):
    until(lambda: cluster.get("/apis/stored.example.com/v1/gizmos"), "the CRD is served")
    before = versions(cluster)
    for _ in range(2):  # the second finds what the first has noted
        op.start()
        until(lambda: is_idle(op), "it is idle")
        assert op.phases() == dict.fromkeys(("random", "lookup", "elsewhere"), "Ready") | {"paused": "Paused"}
        assert op.stop() == 0
        assert versions(cluster) == before
    assert op.records("warn") == op.records("error") == []

    op.configure(pausedMaintenance=None, elsewhereEnabled="false", **{"global": {"unused": 1}})
    op.start()
    reaches(op, "elsewhere", "Disabled")
    assert op.revisions("random") == [(1, "deployed")], "its password stays"
    paused = op.configmap("paused")
    assert paused["data"] == {"size": "2"} and "maintenance.deckhouse.io" not in str(paused["metadata"]["labels"])
    assert not op.revisions("elsewhere", NAMESPACES[1]) and Objects(cluster, NAMESPACES[1]).kept_from(claim())
