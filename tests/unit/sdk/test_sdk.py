"""The SDK as the operator sees it: a configuration on stdout, and files in and out."""

import base64
import json
import subprocess
import sys

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addon_operator.hooks.config.parse import parse_config
from addon_operator.hooks.outputs.metrics import parse_metrics
from addon_operator.hooks.outputs.operations import parse_operations
from addon_operator.sdk import Deny, Hook
from addon_operator.sdk.changes import changes

OUTPUTS = ["METRICS", "KUBERNETES_PATCH", "CONFIG_VALUES_JSON_PATCH", "VALUES_JSON_PATCH"]
OUTPUTS += ["ADMISSION_RESPONSE", "CONVERSION_RESPONSE"]
RULES = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}]

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
keys = st.sampled_from(["a", "b", "a/b", "~0", "", "0", "é"])
documents = st.dictionaries(keys, st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(keys, v), max_leaves=8))


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(hook, *contexts, values=None, config=None):
        empty = {"global": {}, "app": {}}
        inputs = {"BINDING_CONTEXT": contexts, "VALUES": values or empty, "CONFIG_VALUES": config or empty}
        for name in [*inputs, *OUTPUTS]:
            (tmp_path / name).write_text(json.dumps(inputs[name], ensure_ascii=False) if name in inputs else "")
            monkeypatch.setenv(f"{name}_PATH", str(tmp_path / name))
        monkeypatch.setattr(sys, "argv", ["hook.py"])
        hook.run()
        texts = {name: (tmp_path / name).read_text() for name in OUTPUTS}
        return {name: [json.loads(line) for line in text.splitlines()] for name, text in texts.items() if text}

    return run


@pytest.fixture
def config_of(monkeypatch, capsys):
    def config_of(hook, is_global=False):
        monkeypatch.setattr(sys, "argv", ["hook.py", "--config"])
        hook.run()
        return parse_config(capsys.readouterr().out.encode(), "hook.py", is_global=is_global)

    return config_of


def nothing(context):
    pass


def test_import_brings_in_only_the_standard_library():
    code = "import sys; old = set(sys.modules); import addon_operator.sdk"
    done = subprocess.run([sys.executable, "-c", f"{code}; print(*set(sys.modules) - old)"], capture_output=True)
    added = {name.split(".")[0] for name in done.stdout.decode().split()}
    assert added - sys.stdlib_module_names == {"addon_operator"}


def test_the_operator_accepts_every_binding(config_of):
    hook = Hook(timeout="30s", min_interval="2s", burst=3)
    for decorate in [
        hook.on_startup(1),
        hook.before_helm(2),
        hook.after_helm(3),
        hook.before_delete_helm(4),
        hook.after_delete_helm(0),
        hook.schedule("tick", crontab="@hourly", queue="q", allow_failure=True, snapshots=["quiet"]),
        hook.kubernetes(
            "pods",
            kind="Pod",
            api_version="v1",
            names=["a"],
            labels={"app": "x"},
            fields={"status.phase": "Running"},
            namespace_labels=[{"key": "team", "operator": "Exists"}],
            jq_filter=".spec",
            events=["Added"],
            keep_objects=False,
        ),
        hook.validating("a.example.com", rules=RULES, labels={"a": "b"}, failure_policy="Ignore", timeout_seconds=3),
        hook.mutating("b.example.com", rules=RULES, namespace_labels={"a": "b"}, side_effects="NoneOnDryRun"),
        hook.conversion("up", crd="things.example.com", from_version="v1", to_version="v2"),
    ]:
        assert decorate(nothing) is nothing
    hook.kubernetes("quiet", kind="Node", namespaces=["x"])

    config = config_of(hook)
    assert list(config.orders.values()) == [1, 2, 3, 4, 0]
    assert (config.timeout, config.min_interval, config.burst) == (30, 2, 3)
    assert (config.schedules[0].queue, config.schedules[0].snapshots) == ("q", ("quiet",))
    pods, quiet = config.kubernetes
    assert (pods.label_selector, pods.field_selector) == ("app=x", "status.phase=Running")
    assert (pods.namespace_selector, pods.events, pods.keep_objects) == ("team", {"Added"}, False)
    assert (quiet.events, quiet.on_synchronization, quiet.namespaces) == (frozenset(), False, ("x",))
    assert [admission.webhook["failurePolicy"] for admission in config.admissions] == ["Ignore", "Fail"]
    assert config.conversions[0].conversions == (("v1", "v2"),)


def test_global_orders(config_of):
    hook = Hook()
    hook.before_all(1)(hook.after_all(2)(nothing))
    assert config_of(hook, is_global=True).orders == {"beforeAll": 1, "afterAll": 2}


def test_mistakes_in_declarations_are_named(config_of):
    hook = Hook()
    hook.on_startup(1)(nothing)
    hook.schedule("tick", crontab="@hourly")
    with pytest.raises(ValueError, match="one order for onStartup"):
        hook.on_startup(2)
    with pytest.raises(TypeError, match="parentheses"):
        hook.before_helm(nothing)
    with pytest.raises(ValueError, match="two schedule bindings"):
        hook.schedule("tick", crontab="@daily")
    with pytest.raises(ValueError, match="'tick' has no handler"):
        config_of(hook)


def test_contexts_reach_their_handlers_in_order(run):
    hook, seen = Hook(), []

    @hook.kubernetes("x", kind="Pod")
    def pods(context):
        seen.append((context.event, context.object, [item.filter_result for item in context.objects]))

    @hook.schedule("x", crontab="@hourly")
    def tick(context):
        with pytest.raises(KeyError, match="no snapshot 'x'"):
            context.snapshots["x"]
        seen.append("tick")

    @hook.kubernetes("a", kind="Node", group="g")
    @hook.kubernetes("b", kind="Node", group="g")
    def grouped(context):
        seen.append(context.snapshots["a"][0].object)

    outputs = run(
        hook,
        {"binding": "x", "type": "Synchronization", "objects": [{"filterResult": 1}]},
        {"binding": "x", "type": "Event", "watchEvent": "Added", "object": {"kind": "Pod"}},
        {"binding": "x", "type": "Schedule"},
        {"binding": "b", "type": "Group", "groupName": "g", "snapshots": {"a": [{"object": {"kind": "Node"}}]}},
    )
    assert seen == [(None, {}, [1]), ("Added", {"kind": "Pod"}, []), "tick", {"kind": "Node"}]
    assert outputs == {}


def test_edits_become_patches(run):
    hook = Hook()

    @hook.before_helm()
    def edit(context):
        context.section["count"] += 1
        context.section.pop("gone", None)
        context.section["nested"]["flags"] = (True,)
        context.values["public"]["app"] = {"big": 2**70}
        context.config_values[context.key]["a/b"] = "é"

    values = {"global": {"kept": 1}, "app": {"count": 0, "gone": 1, "nested": {"flags": [1], "kept": "é"}}}
    assert run(hook, {"binding": "beforeHelm"}, {"binding": "beforeHelm"}, values=values) == {
        "CONFIG_VALUES_JSON_PATCH": [{"op": "add", "path": "/app/a~1b", "value": "é"}],
        "VALUES_JSON_PATCH": [
            {"op": "add", "path": "/public/app", "value": {"big": 2**70}},
            {"op": "remove", "path": "/app/gone"},
            {"op": "add", "path": "/app/count", "value": 2},
            {"op": "add", "path": "/app/nested/flags", "value": [True]},
        ],
    }


def test_a_global_hook_sets_and_withdraws_flags(run):
    hook = Hook()

    @hook.before_all()
    def decide(context):
        context.section["seen"] = True
        context.enabled.update(a=False, b=None)

    assert run(hook, {"binding": "beforeAll"}, values={"global": {}}, config={"global": {}})["VALUES_JSON_PATCH"] == [
        {"op": "add", "path": "/global/seen", "value": True},
        {"op": "add", "path": "/aEnabled", "value": False},
        {"op": "remove", "path": "/bEnabled"},
    ]


def test_the_operator_accepts_every_operation_and_metric(run, tmp_path):
    hook = Hook()

    @hook.on_startup()
    def act(context):
        kubernetes, manifest = context.kubernetes, {"apiVersion": "v1", "kind": "Secret", "metadata": {}}
        for name in ("create", "create_if_not_exists", "create_or_update"):
            manifest["metadata"]["name"] = name
            getattr(kubernetes, name)(manifest)
        for propagation in ("Foreground", "Background", "Orphan"):
            kubernetes.delete("Pod", "p", namespace="n", propagation=propagation)
        kubernetes.merge_patch("Pod", "p", {"status": None}, subresource="status", ignore_missing=True)
        kubernetes.json_patch("Pod", "p", [{"op": "remove", "path": "/a"}], api_version="v1")
        kubernetes.jq_patch("Pod", "p", ".a = 1")
        context.metrics.set("gauge", 0, {"a": "b"}, group="g")
        context.metrics.add("counter")
        context.metrics.observe("seconds", 0.5, buckets=[1, 2])
        context.metrics.expire("old")

    written = run(hook, {"binding": "onStartup"})["KUBERNETES_PATCH"]
    assert len(parse_operations((tmp_path / "KUBERNETES_PATCH").read_bytes(), "hook.py")) == 9
    assert len({operation["operation"] for operation in written}) == 9
    assert written[0]["object"]["metadata"]["name"] == "create"
    assert written[6]["mergePatch"] == {"status": None} and written[6]["ignoreMissingObject"] is True
    metrics = parse_metrics((tmp_path / "METRICS").read_bytes(), "hook.py")
    assert (len(metrics.operations), list(metrics.warnings)) == (4, [])


def test_admission(run):
    hook = Hook()

    @hook.validating("a.b.c", rules=RULES)
    @hook.mutating("a.b.c", rules=RULES)
    def review(context):
        context.warnings.append("careful")
        if context.object["bad"]:
            raise Deny("no")
        context.object["seen"] = 1

    def ask(kind, bad):
        context = {"binding": "a.b.c", "type": kind, "review": {"request": {"object": {"bad": bad}}}}
        return run(hook, context)["ADMISSION_RESPONSE"][0]

    assert ask("Validating", False) == {"allowed": True, "warnings": ["careful"]}
    assert ask("Mutating", True) == {"allowed": False, "message": "no", "warnings": ["careful"]}
    assert json.loads(base64.b64decode(ask("Mutating", False)["patch"])) == [{"op": "add", "path": "/seen", "value": 1}]


def test_returning_false_does_not_admit(run):
    hook = Hook()
    hook.validating("a.b.c", rules=RULES)(lambda context: False)
    with pytest.raises(TypeError, match="raise Deny"):
        run(hook, {"binding": "a.b.c", "type": "Validating", "review": {"request": {}}})


@pytest.mark.parametrize("version", ["v2", "x.io/v2"])
def test_conversion(run, version):
    hook = Hook()

    @hook.conversion("up", crd="things.x.io", from_version="v1", to_version=version)
    def up(context):
        if "old" not in context.object:
            raise Deny("nothing to convert")
        context.object["new"] = context.object.pop("old")

    def ask(**fields):
        review = {"request": {"objects": [{"apiVersion": "x.io/v1", **fields}]}}
        context = {"binding": "up", "type": "Conversion", "fromVersion": "v1", "toVersion": version, "review": review}
        return run(hook, context)["CONVERSION_RESPONSE"][0]

    assert ask(old=1) == {"convertedObjects": [{"apiVersion": "x.io/v2", "new": 1}]}
    assert ask() == {"failedMessage": "nothing to convert"}


@settings(derandomize=True, deadline=None, max_examples=100)
@given(documents, documents)
def test_changes_lead_from_one_document_to_the_other(before, after):
    assert jsonpatch.apply_patch(before, changes(before, after)) == after
    assert changes(after, after) == []
