"""The API server reaches the leader's hooks through the Service, and trusts its certificate."""

from tests.cluster.namespace import OPERATOR, eventually
from tests.cluster.widgets import submit


def test_a_validating_hook_refuses(operator):
    refused = submit(operator, {"count": -1})
    assert refused.returncode == 1 and "a count cannot be negative" in refused.stderr


def test_an_object_is_mutated_and_converted_both_ways(operator):
    [leader] = operator.pods(f"{OPERATOR},addon-operator.io/leader=true")
    eventually(lambda: "webhook" in operator.get("crd/widgets.example.com")["spec"]["conversion"], "it is converted")
    created = submit(operator, {"replicas": 3}, version="v2")
    assert created.returncode == 0, created.stderr
    try:
        assert operator.get("widgets.v1.example.com/trial")["spec"] == {"count": 3, "admittedBy": leader}
        assert operator.get("widgets.v2.example.com/trial")["spec"] == {"replicas": 3, "admittedBy": leader}
    finally:
        operator.kubectl("delete", "widgets.v1.example.com/trial")
