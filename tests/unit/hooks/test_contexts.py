import json

import pytest

from addon_operator.hooks.config.bindings import HookConfig, Kubernetes
from addon_operator.hooks.contexts import Context, render, without_repeated_groups
from addon_operator.hooks.snapshots import Snapshot, item_of

POD = {"metadata": {"namespace": "ns", "name": "a"}}


def filled(keep_objects=True, result=None):
    snapshot = Snapshot("Pod", keep_objects)
    (event,) = snapshot.put(item_of(POD)._replace(result=result))
    return snapshot, event


def rendered(contexts, config, *snapshots):
    return json.loads(b"".join(render(contexts, config, snapshots)))


@pytest.mark.parametrize(
    ("keep_objects", "result", "item"),
    [
        (True, None, {"object": POD}),
        (True, b"null", {"object": POD, "filterResult": None}),
        (False, b"1", {"filterResult": 1}),
        (False, None, {}),
    ],
)
def test_each_kind_of_context(keep_objects, result, item):
    pods = Kubernetes(name="pods", kind="Pod", snapshots=("pods",))
    snapshot, event = filled(keep_objects, result)
    contexts = [Context("onStartup"), Context("beforeHelm"), Context(pods), Context(pods, event)]
    snapshots = {"snapshots": {"pods": [item]}}
    assert rendered(contexts, HookConfig(kubernetes=(pods,)), snapshot) == [
        {"binding": "onStartup"},
        {"binding": "beforeHelm", **snapshots},
        {"binding": "pods", "type": "Synchronization", "objects": [item], **snapshots},
        {"binding": "pods", "type": "Event", "watchEvent": "Added", **item, **snapshots},
    ]


def test_adjacent_contexts_of_a_group_become_one():
    pods = Kubernetes(name="pods", kind="Pod", group="all", snapshots=("pods",))
    contexts = without_repeated_groups([Context(pods), Context(pods, filled()[1])])
    assert rendered(contexts, HookConfig(kubernetes=(pods,)), Snapshot("Pod", True)) == [
        {"binding": "pods", "type": "Group", "groupName": "all", "snapshots": {"pods": []}}
    ]


def test_the_first_format_names_the_object():
    pods = Kubernetes(name="pods", kind="Pod")
    snapshot, event = filled()
    named = {"resourceEvent": "add", "resourceNamespace": "ns", "resourceKind": "Pod", "resourceName": "a"}
    config = HookConfig(version=0, kubernetes=(pods,))
    assert rendered([Context(pods, event)], config, snapshot) == [{"binding": "pods", **named}]
