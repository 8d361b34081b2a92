"""Fields that cannot be changed, and fields that an upgrade leaves as they are."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addon_operator.release.dry_run import changed_fields, immutable_field
from addon_operator.release.fields import with_live_values


@pytest.mark.parametrize(
    ("message", "field"),
    [
        (
            'Deployment.apps "a" is invalid: spec.selector: Invalid value: {"a":"b"}: field is immutable',
            "spec.selector",
        ),
        (
            'Service "a" is invalid: spec.clusterIPs[0]: Invalid value: ["None"]: may not change once set',
            "spec.clusterIPs[0]",
        ),
        (
            'StatefulSet.apps "a" is invalid: spec: Forbidden: updates to statefulset spec for fields other than '
            "'replicas', 'ordinals' and 'template' are forbidden",
            "spec",
        ),
        ('ConfigMap "a" is invalid: data: Forbidden: field is immutable when `immutable` is set', "data"),
        ('ConfigMap "a" is invalid: immutable: Forbidden: field is immutable when `immutable` is set', "immutable"),
        ('RoleBinding "a" is invalid: roleRef: Invalid value: {"Name":"b"}: cannot change roleRef', "roleRef"),
        ('X "a" is invalid: [a: Invalid value: 0: must be 1, b: Invalid value: "x": Value is immutable]', "b"),
        ("this is immutable", "a field"),
        # The user's own words are not the server's.
        ('Deployment.apps "immutable-cache" is invalid: spec.strategy.rollingUpdate: Forbidden: may not be set', ""),
        ('X "a" is invalid: spec.mode: Invalid value: "say \\"immutable\\"": must be one word', ""),
        ('X "a" is invalid: spec.immutableTags: Invalid value: 1: must be of type boolean', ""),
    ],
)
def test_the_field_that_the_server_calls_immutable(message, field):
    assert immutable_field(message) == field


def merge_patched(target, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    old = target if isinstance(target, dict) else {}
    return {key: value for key, value in old.items() if key not in patch} | {
        key: merge_patched(old.get(key), value) for key, value in patch.items() if value is not None
    }


values = st.recursive(st.sampled_from([0, "x", [], [0]]), lambda inner: st.dictionaries(st.sampled_from("ab"), inner))
maps = st.dictionaries(st.sampled_from("abc"), values)


@settings(derandomize=True, database=None, deadline=None)
@given(maps, maps)
def test_the_changed_fields_make_the_new_object_and_touch_nothing_else(old, new):
    patch = changed_fields(old, new)
    assert merge_patched(old | {"theirs": 1}, patch) == new | {"theirs": 1}
    assert not any(old.get(key) == new.get(key) for key in patch)


def workload(replicas, *containers):
    spec = {"containers": [{"name": name, "image": image} for name, image in containers]}
    return {"spec": spec | ({} if replicas is None else {"replicas": replicas})}


@pytest.mark.parametrize(
    ("wanted", "recorded", "live", "expected"),
    [
        (workload(2), workload(2), workload(9), workload(9)),
        (workload(3), workload(2), workload(9), workload(3)),
        (workload(2), None, workload(9), workload(2)),
        (workload(2), workload(2), workload(None), workload(2)),
        (workload(None), workload(2), workload(9), workload(None)),
        (
            workload(1, ("web", "a"), ("log", "a")),
            workload(1, ("log", "a"), ("web", "a")),
            workload(1, ("injected", "x"), ("log", "b"), ("web", "c")),
            workload(1, ("web", "c"), ("log", "a")),
        ),
        (workload(1, ("web", "a")), workload(1, ("web", "a")), workload(1, ("other", "x")), workload(1, ("web", "a"))),
    ],
)
def test_an_ignored_field_stays_as_it_is_live_unless_the_chart_changed_it(wanted, recorded, live, expected):
    before = copy.deepcopy(wanted)
    assert with_live_values(wanted, recorded, live, ["/spec/replicas", "/spec/containers/0/image"]) == expected
    assert wanted == before
