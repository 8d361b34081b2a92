"""What counts as drift, and the patch that corrects it."""

import copy

import jsonpatch
import pytest

from addon_operator.release.drift import differences

WANTED = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web", "labels": {"a/b": "c"}, "annotations": None},
    "spec": {"replicas": 2, "resources": {}, "containers": [{"name": "web", "image": "a", "args": ["x", "y"]}]},
}


def drifted(*operations):
    live = copy.deepcopy(WANTED)
    del live["spec"]["resources"]
    return jsonpatch.apply_patch(live, [{"op": op, "path": path, "value": value} for op, path, value in operations])


SIDECAR = ("add", "/spec/containers/0", {"name": "sidecar"})


@pytest.mark.parametrize(
    ("live", "pointers"),
    [
        (drifted(("add", "/spec/paused", False), ("add", "/metadata/labels/x", "y"), SIDECAR), []),
        (drifted(("replace", "/spec/replicas", 3)), ["/spec/replicas"]),
        (drifted(("replace", "/metadata/labels/a~1b", "d")), ["/metadata/labels/a~1b"]),
        (drifted(("remove", "/metadata/labels", None)), ["/metadata/labels"]),
        (drifted(SIDECAR, ("replace", "/spec/containers/1/image", "b")), ["/spec/containers/1/image"]),
        (drifted(SIDECAR, ("remove", "/spec/containers/1", None)), ["/spec/containers/-"]),
        (drifted(("add", "/spec/containers/0/args/-", "z")), ["/spec/containers/0/args"]),
    ],
)
def test_drift_is_found_and_its_patch_corrects_it(live, pointers):
    found = differences(WANTED, live, [])
    assert [difference.pointer for difference in found] == pointers
    assert differences(WANTED, jsonpatch.apply_patch(live, [d.operation for d in found]), []) == []


def test_ignored_drift_goes_by_the_charts_own_paths():
    live = drifted(SIDECAR, ("replace", "/spec/containers/1/image", "b"), ("replace", "/metadata/labels/a~1b", "d"))
    assert differences(WANTED, live, ["/spec/containers/0/image", "/metadata/labels/a~1b"]) == []


def test_ignored_drift_is_not_written_with_its_missing_parent():
    wanted = {"kind": "ConfigMap", "metadata": {}, "data": {"theirs": "1"}}
    assert differences(wanted, {"kind": "ConfigMap", "metadata": {}}, ["/data/theirs"]) == []
    wanted["data"]["ours"] = "1"
    (found,) = differences(wanted, {"kind": "ConfigMap", "metadata": {}}, ["/data/theirs"])
    assert found.operation == {"op": "add", "path": "/data", "value": {"ours": "1"}}


def test_a_secrets_string_data_is_compared_as_stored():
    wanted, live = (
        {"kind": "Secret", "metadata": {}} | d for d in ({"stringData": {"a": "b"}}, {"data": {"a": "Yg=="}})
    )
    assert differences(wanted, live, []) == []
    live["data"]["a"] = "Yw=="
    assert [difference.pointer for difference in differences(wanted, live, [])] == ["/data/a"]
    assert differences(wanted, live, ["/stringData/a"]) == []


@pytest.mark.parametrize(
    ("wanted", "live", "pointers"),
    [
        ([{"port": 53}, {"port": 53, "protocol": "UDP"}], [{"port": 53, "protocol": "TCP"}], ["/items/-"]),
        ([{"containerPort": 53, "protocol": "UDP"}], [{"containerPort": 53}], ["/items/-"]),
        ([{"containerPort": 53}], [{"containerPort": 53, "protocol": p} for p in ("UDP", "TCP")], []),
        (
            [{"topologyKey": "zone", "whenUnsatisfiable": when, "maxSkew": 1} for when in ("Always", "Never")],
            [{"topologyKey": "zone", "whenUnsatisfiable": when, "maxSkew": 2} for when in ("Never", "Always")],
            ["/items/1/maxSkew", "/items/0/maxSkew"],
        ),
    ],
)
def test_items_that_share_one_key_are_told_apart_by_a_second(wanted, live, pointers):
    wanted, live = ({"metadata": {}, "items": items} for items in (wanted, live))
    found = differences(wanted, live, [])
    assert [difference.pointer for difference in found] == pointers
    assert differences(wanted, jsonpatch.apply_patch(live, [d.operation for d in found]), []) == []
