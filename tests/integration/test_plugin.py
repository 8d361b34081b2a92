"""The pytest plugin for module authors. The bundled modules' own tests cover its everyday use."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from addon_operator.errors import OperatorError

RULES = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "DELETE"]}]
RECORD = """jq '{op: "add", path: "/app/seen", value: .}' "$BINDING_CONTEXT_PATH" >"$VALUES_JSON_PATCH_PATH" """


def thing(name, namespace="", kind="Pod", labels=None, **fields):
    metadata = {"name": name, "labels": labels or {}} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    path.chmod(0o755 if text.startswith("#!") else 0o644)


def hook(root, name, body, **config):
    printed = json.dumps({"configVersion": "v1", **config})
    write(root / "hooks" / name, f"#!/bin/sh\nif [ \"$1\" = --config ]; then echo '{printed}'; exit; fi\n{body}\n")


@pytest.fixture
def app(tmp_path):
    (tmp_path / "modules/010-app/hooks").mkdir(parents=True)
    return tmp_path / "modules/010-app"


def expression(key, operator, *values):
    return {"labelSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}}


def field(name, operator, value):
    return {"fieldSelector": {"matchExpressions": [{"field": name, "operator": operator, "value": value}]}}


def test_bindings_see_what_their_selectors_match(app, load_addon):
    cases = [
        ({"kind": "po"}, "abc"),
        ({"kind": "Pods", "apiVersion": "v1"}, "abc"),
        ({"apiVersion": "example.com/v1"}, ""),
        ({"nameSelector": {"matchNames": ["a", "c"]}}, "ac"),
        ({"labelSelector": {"matchLabels": {"tier": "web", "x.io/y": ""}}}, "a"),
        (expression("tier", "In", "db", "web"), "ab"),
        (expression("tier", "NotIn", "db"), "ac"),
        (expression("tier", "Exists"), "ab"),
        (expression("tier", "DoesNotExist"), "c"),
        (field("spec.nodeName", "=", "n,1"), "a"),
        (field("spec.nodeName", "!=", ""), "a"),
        (field("spec.hostNetwork", "=", "false"), "ac"),
        ({"namespace": {"nameSelector": {"matchNames": ["two"]}}}, "bc"),
        ({"namespace": {"labelSelector": {"matchLabels": {"team": "x"}}}}, "a"),
        ({"namespace": expression("kubernetes.io/metadata.name", "In", "two")}, "bc"),
    ]
    bindings = [{"name": f"b{n}", "kind": "Pod", "jqFilter": ".metadata.name"} | c for n, (c, _) in enumerate(cases)]
    hook(app, "h.sh", RECORD, kubernetes=bindings)
    addon = load_addon(app)
    addon.objects = [
        thing("c", "two"),
        thing("b", "two", labels={"tier": "db"}, spec={"hostNetwork": True}),
        thing("a", "one", labels={"tier": "web", "x.io/y": ""}, spec={"nodeName": "n,1"}),
        thing("one", kind="Namespace", labels={"team": "x"}),
        thing("two", kind="Namespace"),
    ]
    addon.run("h.sh")
    seen = ["".join(item["filterResult"] for item in context["objects"]) for context in addon.values["app"]["seen"]]
    assert seen == [names for _, names in cases]


def test_changes_raise_the_events_that_the_operator_would(app, load_addon):
    binding = {"kind": "Pod", "jqFilter": ".spec", "keepFullObjectsInMemory": False}
    hook(app, "h.sh", RECORD, kubernetes=[binding | {"namespace": expression("team", "Exists")}])
    addon = load_addon(app)
    addon.objects = [thing("n", kind="Namespace", labels={"team": "x"})]

    def events(result):
        return [(c["watchEvent"], c["filterResult"]) for c in addon.values["app"]["seen"]] if result.hooks else []

    assert events(addon.apply(thing("a", "n", spec=1))) == [("Added", 1)]
    assert events(addon.apply(thing("a", "n", spec=1, status="other"))) == []
    assert events(addon.apply(thing("a", "n", spec=2))) == [("Modified", 2)]
    assert events(addon.apply(thing("b", "n", spec=3))) == [("Added", 3)]
    assert events(addon.delete(thing("b", "n"))) == [("Deleted", 3)]
    assert events(addon.apply(thing("n", kind="Namespace"))) == [("Deleted", 2)]


def test_start_follows_the_lifecycle(app, load_addon):
    hook(app, "a.sh", "", afterHelm=1, onStartup=2)
    hook(app, "b.sh", "", beforeHelm=1, onStartup=1, afterDeleteHelm=1)
    hook(app, "c.sh", "", kubernetes=[{"kind": "Pod"}], schedule=[{"crontab": "@hourly"}])
    assert load_addon(app).start().hooks == [f"hooks/{name}.sh" for name in "bacba"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo broken >&2; exit 3", "exited with code 3: broken"),
        ("""echo '{"op":"add","path":"/other/a","value":1}' >$VALUES_JSON_PATCH_PATH""", "/other/a"),
        ("""echo '{"op":"add","path":"/app/n","value":"x"}' >$VALUES_JSON_PATCH_PATH""", "expected an integer"),
        ("""echo '{"operation":"Explode"}' >$KUBERNETES_PATCH_PATH""", "Explode"),
        ("""echo '{"name":"m","action":"st","value":1}' >$METRICS_PATH""", "unknown action"),
        ("kubectl get pods", "there-is-no-cluster"),
    ],
)
def test_what_the_operator_refuses_fails_the_test(app, load_addon, body, message):
    write(app / "openapi/values.yaml", "{type: object, properties: {'n': {type: integer}}}")
    hook(app, "h.sh", body, onStartup=1)
    with pytest.raises(OperatorError, match=message):
        load_addon(app).start()


def test_mistakes_in_a_test_are_explained(app, load_addon):
    hook(app, "h.sh", "", schedule=[{"name": "tick", "crontab": "@hourly"}])
    addon = load_addon(app)
    for mistake, message in [
        (lambda: addon.run("x.sh"), "its hooks are: hooks/h.sh"),
        (lambda: addon.run("h.sh"), "name a binding; it has: tick"),
        (lambda: addon.run("h.sh", "tock"), "no binding 'tock'"),
        (lambda: addon.apply({"kind": "Pod"}), "needs apiVersion"),
        (lambda: addon.apply(thing("a", labels={"on": True})), "must be strings"),
        (lambda: addon.delete(thing("a")), "has no Pod a"),
        (lambda: addon.set_values({"ap": {}}), "not 'ap'"),
        (lambda: load_addon(app.parent), "is not a module"),
    ]:
        with pytest.raises(OperatorError, match=message):
            mistake()


def test_render_needs_what_helm_requires(app, load_addon):
    write(app / "openapi/values.yaml", "{type: object, x-required-for-helm: [a], properties: {a: {type: string}}}")
    write(app / "templates/m.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Values.app.a }}'}}")
    addon = load_addon(app)
    with pytest.raises(OperatorError, match=r"app\.a: is required"):
        addon.render()
    addon.set_values({"app": {"a": "given"}})
    assert addon.render().one("ConfigMap", "given")["metadata"]["labels"] == {"heritage": "addon-operator"}
    with pytest.raises(AssertionError, match="renders ConfigMap/given"):
        addon.render().one("Secret")


def test_webhooks(app, load_addon):
    source = f"""#!/usr/bin/env python3
from addon_operator.sdk import Deny, Hook
hook = Hook()

@hook.validating("a.b.c", rules={RULES}, namespace_labels={{"tier": "tenant"}})
def check(context):
    if not context.object.get("marked"):
        raise Deny("not marked")

@hook.mutating("m", rules={RULES}, labels={{"mark": "me"}})
def mark(context):
    context.object["marked"] = True
    context.warnings.append(context.request["userInfo"]["username"])

@hook.conversion("one", crd="things.x.io", from_version="v1", to_version="v2")
@hook.conversion("two", crd="things.x.io", from_version="x.io/v2", to_version="x.io/v3")
def convert(context):
    context.object["steps"].append(context.binding)

hook.run()
"""
    write(app / "hooks/h.py", source)
    addon = load_addon(app)
    addon.objects = [thing("n", kind="Namespace", labels={"tier": "tenant"})]

    assert addon.admit(thing("a", "n")).message == "not marked"
    assert not addon.admit(None, old=thing("a", "n"))
    assert addon.admit(thing("a", "n"), old=thing("a", "n")).hooks == []
    assert addon.admit(thing("a", "elsewhere")).hooks == []
    marked = addon.admit(thing("a", "n", labels={"mark": "me"}), request={"userInfo": {"username": "ann"}})
    assert (marked.allowed, marked.object["marked"], marked.warnings) == (True, True, ["ann"])

    old = thing("t", kind="Thing", steps=[]) | {"apiVersion": "x.io/v1"}
    assert addon.convert(old, "v3") == old | {"apiVersion": "x.io/v3", "steps": ["one", "two"]}
    with pytest.raises(OperatorError, match="v4"):
        addon.convert(old, "v4")


async def test_global_hooks_flags_and_metrics_from_an_async_test(tmp_path, load_addon):
    body = """echo '{"op":"add","path":"/appEnabled","value":true}' >$VALUES_JSON_PATCH_PATH
    echo '{"op":"add","path":"/global/id","value":1}' >$CONFIG_VALUES_JSON_PATCH_PATH
    echo '{"name":"m","add":2,"labels":{"a":"b"}} {"name":"m","add":3}' >$METRICS_PATH"""
    hook(tmp_path / "global-hooks", "h.sh", body, beforeAll=1)
    addon = load_addon(tmp_path / "global-hooks")
    result = addon.start()
    assert (addon.flags, addon.config_values) == ({"app": True}, {"global": {"id": 1}})
    assert (result.metric("m"), result.metric("m", a="b"), result.metric("other")) == (5, 2, None)


@pytest.mark.parametrize("command", ["source", "."])
def test_a_hook_written_for_the_image_finds_the_shell_framework(app, load_addon, command):
    source = f"""#!/usr/bin/env bash
    {command} /shell_lib.sh
    __config__() {{ echo '{{"configVersion": "v1", "onStartup": 1}}'; }}
    __on_startup() {{ context::jq '{{name: .binding, set: 1}}' >"$METRICS_PATH"; }}
    hook::run "$@"
    """
    write(app / "hooks/h.sh", source)
    assert load_addon(app).start().metric("onStartup") == 1


def test_a_profile_comes_from_the_option_or_from_the_test(tmp_path):
    for file, size in {"values": 1, "values-stage": 2, "values-prod": 3}.items():
        write(tmp_path / f"modules/app/{file}.yaml", f"app: {{size: {size}}}")
    write(tmp_path / "modules/app/module.yaml", "")
    test = """
        def test_sizes(addon, load_addon):
            loaded = addon, load_addon(addon.path, profile="prod"), load_addon(addon.path, profile="")
            assert [one.values["app"]["size"] for one in loaded] == [2, 3, 1]
    """
    write(tmp_path / "modules/app/tests/test_app.py", test)
    command = [sys.executable, "-m", "pytest", "-q", "--addon-profile", "stage"]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_an_unrelated_run_imports_only_the_fixtures(tmp_path):
    test = """
        import sys
        def test_imports():
            ours = {name for name in sys.modules if name.startswith("addon_operator")}
            assert ours == {"addon_operator", "addon_operator.testing", "addon_operator.testing.plugin"}
    """
    write(tmp_path / "test_other.py", test)
    env = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
