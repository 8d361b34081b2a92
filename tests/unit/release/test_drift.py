"""What counts as drift."""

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
        (drifted(("remove", "/metadata/labels", None)), ["/metadata/labels/a~1b"]),
        (drifted(SIDECAR, ("replace", "/spec/containers/1/image", "b")), ["/spec/containers/0/image"]),
        (drifted(SIDECAR, ("remove", "/spec/containers/1", None)), ["/spec/containers/0"]),
        (drifted(("add", "/spec/containers/0/args/-", "z")), ["/spec/containers/0/args"]),
    ],
)
def test_drift_is_found_by_the_charts_own_paths(live, pointers):
    found = differences(WANTED, live, [])
    assert found == pointers


def test_ignored_drift_goes_by_the_charts_own_paths():
    live = drifted(SIDECAR, ("replace", "/spec/containers/1/image", "b"), ("replace", "/metadata/labels/a~1b", "d"))
    assert differences(WANTED, live, ["/spec/containers/0/image", "/metadata/labels/a~1b"]) == []


def test_helms_marks_and_a_secrets_ignored_string_data_are_no_drift():
    wanted = {"kind": "Secret", "metadata": {"labels": {"app.kubernetes.io/managed-by": "me"}}, "data": {"a": "Yg=="}}
    live = {"kind": "Secret", "metadata": {}}
    assert differences(wanted, live, []) == ["/data/a"] and differences(wanted, live, ["/stringData/a"]) == []


@pytest.mark.parametrize(
    ("wanted", "live", "pointers"),
    [
        ([{"port": 53}, {"port": 53, "protocol": "UDP"}], [{"port": 53, "protocol": "TCP"}], ["/items/1"]),
        ([{"containerPort": 53, "protocol": "UDP"}], [{"containerPort": 53}], ["/items/0"]),
        ([{"containerPort": 53}], [{"containerPort": 53, "protocol": p} for p in ("UDP", "TCP")], []),
        (
            [{"topologyKey": "zone", "whenUnsatisfiable": when, "maxSkew": 1} for when in ("Always", "Never")],
            [{"topologyKey": "zone", "whenUnsatisfiable": when, "maxSkew": 2} for when in ("Never", "Always")],
            ["/items/0/maxSkew", "/items/1/maxSkew"],
        ),
    ],
)
def test_items_that_share_one_key_are_told_apart_by_a_second(wanted, live, pointers):
    wanted, live = ({"metadata": {}, "items": items} for items in (wanted, live))
    found = differences(wanted, live, [])
    assert found == pointers
