"""The main job: modules become releases, follow their values, and leave."""

import json

import yaml

from tests.harness import add, emit, holds, patch_from_context, patch_values, until
from tests.harness.observing import dumped, is_idle, metric, phases, records, statuses

MAINTENANCE = "maintenance.deckhouse.io/no-resource-reconciliation"


def steps(tree, since=0):
    return [f"{run.hook} {run.contexts[0]['binding']}" for run in tree.runs()[since:]]


def test_order_of_a_converge_a_module_run_and_a_removal(op, tree):
    installed = f"kubectl -n {op.namespace} get configmap first -o name --ignore-not-found >>{tree.root}/installed"
    note = f'jq -r ".[0].binding" "$BINDING_CONTEXT_PATH" >>{tree.root}/installed\n{installed}'
    tree.hook(None, "g", onStartup=1, beforeAll=1, afterAll=1, kubernetes=[op.watch()])
    first, second = tree.module("010-first"), tree.module("020-second", template=None)
    deleting = {"beforeDeleteHelm": 1, "afterDeleteHelm": 1}
    tree.hook(first, "z", patch_values(add("/first/found", 1)), onStartup=-1, kubernetes=[op.watch()])
    tree.hook(first, "b", onStartup=5)
    tree.hook(first, "a", onStartup=5)
    tree.hook(first, "helm", note, beforeHelm=1, afterHelm=1, **deleting)
    tree.hook(second, "s", afterHelm=1, kubernetes=[op.watch(executeHookOnSynchronization=False)], **deleting)
    tree.write(tree.module("030-off", enabled=False) / "hooks/h", f"#!/bin/sh\ntouch {tree.root}/asked", True)
    op.configure(first={"user": 1})
    op.start()
    run = ["helm beforeHelm", "helm afterHelm"]
    start = ["z onStartup", "a onStartup", "b onStartup", "z maps", *run]
    assert steps(tree) == ["g onStartup", "g maps", "g beforeAll", *start, "s afterHelm", "g afterAll"]
    assert tree.runs("a")[0].contexts == [{"binding": "onStartup"}]
    assert tree.runs("g")[-1].contexts == [{"binding": "afterAll", "snapshots": {"maps": []}}]
    assert not (tree.root / "asked").exists()

    def after(expected, **edit):
        since = len(tree.runs())
        op.configure(**edit)
        until(lambda: len(tree.runs()) >= since + len(expected) and is_idle(op), f"{expected} ran")
        assert steps(tree, since) == expected

    op.configure(first="# the same\nuser:   1\n", nobody="a: 1")
    until(lambda: "nobody" in op.log(), "the unknown key is warned of")
    after(["s afterHelm"], second={"a": 1})
    assert op.revisions("first") == [(1, "deployed")]
    after(["g beforeAll", *run, "s afterHelm", "g afterAll"], **{"global": {"a": 1}})
    leave = ["s afterDeleteHelm", "helm beforeDeleteHelm", "helm afterDeleteHelm"]
    after(["g beforeAll", *leave, "g afterAll"], firstEnabled="false", second="false")
    assert op.revisions("first") == []
    assert (tree.root / "installed").read_text().replace("\nconfigmap/first", "+").split() == [
        *("beforeHelm", "afterHelm+", "beforeHelm+", "afterHelm+", "beforeDeleteHelm+", "afterDeleteHelm")
    ]
    assert dumped(op, "/module/first/values.json") == {"user": 1}
    after(["g beforeAll", *start, "g afterAll"], firstEnabled=None)
    assert op.value("first", "first") == {"user": 1, "found": 1}


def test_modules_of_one_order_run_together_and_named_queues_beside_them(op, tree):
    def meet(me, other):
        return f"touch {tree.root}/{me}; until [[ -e {tree.root}/{other} ]]; do sleep 0.05; done"

    left, right = tree.module("left", template=None), tree.module("right", template=None)
    tree.hook(left, "l", meet("l", "r"), onStartup=1)
    tree.hook(right, "r", meet("r", "l"), onStartup=1)
    tree.hook(left, "q", meet("q", "go"), kubernetes=[op.watch(queue="shared", waitForSynchronization=False)])
    tree.hook(right, "behind", kubernetes=[op.watch("b", queue="shared", executeHookOnSynchronization=False)])
    tree.hook(right, "free", kubernetes=[op.watch("b", queue="own")], schedule=[{"crontab": "* * * * * *"}])
    op.start()
    until(lambda: tree.runs("q"), "the Synchronization that nobody waits for runs")
    op.put("one", labels={"watch": "b"})
    op.put("two", labels={"watch": "b"})
    until(lambda: len(tree.contexts("free", type="Event")) == 2, "the other queue works")
    assert tree.runs("behind") == []
    shared = next(queue for queue in dumped(op, "/queue/list.json")["active"] if queue["name"] == "shared")
    assert [task["description"] for task in shared["tasks"]] == [
        "ModuleHookRun:shared:kubernetes:hooks/q:maps:OperatorStartup",
        *["ModuleHookRun:shared:kubernetes:hooks/behind:b:Kubernetes"] * 2,
    ]
    op.configure(leftEnabled="false")
    (run,) = until(lambda: tree.runs("behind"), "the leaving module frees the queue")
    assert [context["object"]["metadata"]["name"] for context in run.contexts] == ["one", "two"]

    assert until(lambda: tree.contexts("free", type="Schedule"), "a tick")[0] == {
        "binding": "schedule",
        "type": "Schedule",
    }
    op.configure(rightEnabled="false")
    until(lambda: phases(op)["right"] == "Disabled", "it is off")
    runs = len(tree.runs())
    op.put("three", labels={"watch": "b"})
    holds(lambda: len(tree.runs()) == runs, "its schedules and watches are over", 1.5)


def test_layers_and_what_each_reader_gets(op, tree):
    layers = ["common", "own", "configDefault", "config", "valuesDefault", "patch"]

    def defaults(layer):
        keys = [name for name in layers if name != "valuesDefault" or layer == name]
        return {"additionalProperties": True, "properties": {name: {"default": layer} for name in keys}}

    static = {"common": "common", "own": "common", "config": "common", "list": [1, 2], "map": {"a": 1, "b": 1}}
    tree.common(myApp=static, **{"global": {"first": 1, "later": 1}})
    app = tree.module("010-my-app")
    tree.write(app / "values.yaml", {"myApp": {"own": "own", "config": "own", "gone": 1}, "helmOnly": 1})
    tree.write(app / "openapi/config-values.yaml", defaults("configDefault"))
    tree.write(app / "openapi/values.yaml", defaults("valuesDefault"))
    tree.write("more/values.yaml", {"global": {"later": 2}, "myApp": {"common": "another directory's"}})
    tree.write("more/020-my-app/hooks/twin", "#!/bin/sh\nexit 1", executable=True)
    patch = patch_values(add("/myApp/patch", "patch"), {"op": "remove", "path": "/myApp/gone"})
    tree.hook(app, "h", patch + 'echo {} >"$VALUES_PATH"', onStartup=1)
    tree.hook(app, "reader", afterHelm=1)
    tree.hook(None, "g", afterAll=1)
    config = {"config": "config", "patch": "config", "list": [3], "map": {"b": None}}
    op.configure(myApp=config)
    op.start(ADDON_OPERATOR_MODULES_DIR=f"{tree.modules}::{tree.root}/more")

    section = {name: name for name in layers} | {"list": [3], "map": {"a": 1, "b": None}}
    shared = {"first": 1, "later": 2}
    assert op.helm_values("my-app") == {"global": shared, "myApp": section, "helmOnly": 1}
    (reader,), (on_global,) = tree.runs("reader"), tree.runs("g")
    assert reader.values == {"global": shared | {"enabledModules": ["my-app"]}, "myApp": section}
    assert reader.config == {"global": {}, "myApp": config}
    assert (on_global.values, on_global.config) == ({"global": shared}, {"global": {}})
    assert any("020-my-app" in record["msg"] for record in records(op, level="warn"))

    op.configure(myApp=None)
    op.becomes("my-app", "myApp", section | {"config": "own", "list": [1, 2], "map": {"a": 1, "b": 1}})


def test_each_source_of_enabling_overrules_the_one_before(op, tree):
    def module(name, common=None, own=None, script=None):
        directory = tree.module(name, enabled=common, template=None)
        if own is not None:
            tree.write(directory / "values.yaml", {f"{name[4:]}Enabled": own})
        if script:
            tree.enabled_script(directory, f'jq {script!r} "$VALUES_PATH" >"$MODULE_ENABLED_RESULT"')
        return directory

    module("010-unset")
    module("020-own", common=False, own=True)
    module("030-dynamic", common=False, own=False)
    module("040-config", common=True)
    module("050-vetoed", common=True, script=".vetoed.wanted == true")
    module("060-unasked", script="true")
    module("070-follower", common=True, script='.global.enabledModules == ["own", "dynamic"]')
    tree.write(module("080-inert", common=True) / "enabled", "#!/bin/sh\nexit 1")
    tree.write(module("090-broken") / "openapi/config-values.yaml", {"type": "object"})
    enable = patch_values(add("/dynamicEnabled", True), add("/configEnabled", True))
    withdraw = emit("CONFIG_VALUES_JSON_PATCH_PATH", {"op": "remove", "path": "/dynamicEnabled"})
    body = f'if grep -q onStartup "$BINDING_CONTEXT_PATH"; then\n{enable}else\n{withdraw}fi'
    tree.hook(None, "flags", body, onStartup=1, kubernetes=[op.watch(executeHookOnSynchronization=False)])
    op.configure(configEnabled="false", broken={"unknown": 1})
    op.start()

    def enabled():
        return dumped(op, "/module/list.json")["enabledModules"]

    assert enabled() == ["dynamic", "follower", "inert", "own"]
    assert "unsetEnabled is not set" in statuses(op)["unset"]["message"]
    op.put("signal", labels={"watch": "maps"})
    until(lambda: enabled() == ["inert", "own"], "the withdrawn flag takes the follower along")
    op.configure(vetoed={"wanted": True})
    until(lambda: phases(op)["vetoed"] == "Ready", "the script sees the new config values")
    op.stop()

    op.start("--applied-module-extenders=KubeConfig,Static")
    assert enabled() == ["config", "follower", "inert", "own", "vetoed"]


def test_what_hooks_set_off_by_changing_values(op, tree):
    app, other = tree.module("010-app"), tree.module("020-other", template=None)
    quiet = {"executeHookOnSynchronization": False, "jqFilter": ".data.v"}
    tree.hook(app, "own", patch_from_context("/app/v", ".filterResult"), kubernetes=[op.watch("own", **quiet)])
    tree.hook(None, "all", patch_from_context("/global/v", ".filterResult"), kubernetes=[op.watch("all", **quiet)])
    tree.hook(app, "same", patch_values(add("/app/late", 1)), kubernetes=[op.watch("same", **quiet)])
    store = emit("CONFIG_VALUES_JSON_PATCH_PATH", add("/app/a", "yes"))
    tree.hook(app, "store", store, kubernetes=[op.watch("store", **quiet)])
    tree.hook(app, "after", patch_values(add("/app/late", 1)), afterHelm=1)
    tree.hook(other, "other", afterHelm=1)
    tree.hook(None, "last", patch_values(add("/global/late", 1)), afterAll=1)
    op.configure(app="# a comment\nz: 1\n", other="# stays\nz: 1\n")
    op.start()
    assert (op.value("app", "app.late"), op.value("app", "global.late")) == (1, 1)
    assert [run.hook for run in tree.runs()] == ["after", "after", "other", "last", "after", "other", "last"]

    converge = ["after", "other", "last"]
    for hook, follows in {"same": [], "own": ["after"], "store": ["after"], "all": converge}.items():
        since = len(tree.runs())
        op.put(hook, labels={"watch": hook}, v="new")
        until(lambda: len(tree.runs()) > since + len(follows) and is_idle(op), f"{hook} has had its effect")  # noqa: B023
        assert [run.hook for run in tree.runs()[since:]] == [hook, *follows]
    assert op.helm_values("app") == {
        "global": {"late": 1, "v": "new"},
        "app": {"late": 1, "v": "new", "a": "yes", "z": 1},
    }
    data = op.configmap("addon-operator")["data"]
    assert (yaml.safe_load(data["app"]), data["other"]) == ({"a": "yes", "z": 1}, "# stays\nz: 1\n")
    caused = records(op, hook="hooks/other")[-1]
    trigger = {key.partition("by.")[2]: value for key, value in caused.items() if "triggered-by" in key}
    assert trigger == {"hook": "all", "binding": "kubernetes", "binding.name": "all", "watchEvent": "Added"}


def test_a_retry_resumes_at_the_stage_that_failed(op, tree):
    def fails_once(name):
        return f"[[ -e {tree.root}/{name} ]] || {{ touch {tree.root}/{name}; exit 1; }}"

    stages = {
        "start": {"onStartup": 2},
        "sync": {"kubernetes": [op.watch()]},
        "helm": {"afterHelm": 1},
        "delete": {"afterDeleteHelm": 1},
    }
    for name, binding in stages.items():
        module = tree.module(name, template=None)
        tree.hook(module, f"{name}-all", onStartup=1, beforeHelm=1, kubernetes=[op.watch()])
        tree.hook(module, f"{name}-flaky", fails_once(name), **binding)
    allowed = [op.watch(allowFailure=True)]
    tree.hook(module, "allowed", patch_values(add("/delete/x", 1)) + "exit 1", kubernetes=allowed)
    tree.hook(module, "named", fails_once("named"), kubernetes=[op.watch(queue="q", waitForSynchronization=False)])
    op.start()

    def history(name):
        return " ".join(step.partition("-")[2] for step in steps(tree) if step.startswith(f"{name}-"))

    assert history("start") == "all onStartup flaky onStartup all onStartup flaky onStartup all maps all beforeHelm"
    assert history("sync") == "all onStartup all maps flaky maps flaky maps all beforeHelm"
    assert history("helm") == "all onStartup all maps all beforeHelm flaky afterHelm all beforeHelm flaky afterHelm"
    assert metric(op, "module_run_errors_total") == 3

    op.put("event", labels={"watch": "maps"})
    until(lambda: metric(op, "module_hook_allowed_errors_total", hook="hooks/allowed") == 2, "it has failed twice")
    failed, again, *_ = until(lambda: len(runs := tree.runs("named")) > 1 and runs, "the named queue retries")
    assert again.at - failed.at >= 5
    assert [context["type"] for context in tree.contexts("allowed")] == ["Synchronization", "Event"]
    assert dumped(op, "/module/delete/values.json") == {}

    op.configure(deleteEnabled="false")
    until(lambda: len(tree.runs("delete-flaky")) == 2 and phases(op)["delete"] == "Disabled", "removal is retried")
    assert metric(op, "module_delete_errors_total", module="delete") == 1


def test_an_invalid_section_changes_nothing_and_is_reported(op, tree):
    app = tree.module("010-app")
    tree.module("020-other")
    tree.write(app / "openapi/config-values.yaml", {"properties": {"size": {"type": "integer"}}})
    op.configure(app={"size": 1})
    op.start()
    for turn, (edit, cause) in enumerate(
        [
            ({"app": "size: big"}, "app.size: expected an integer"),
            ({"app": "size: [1"}, "YAML"),
            ({"app": "size: 1", "appEnabled": "maybe"}, "appEnabled"),
        ]
    ):
        op.configure(other={"turn": turn}, **edit)
        op.becomes("other", "other.turn", turn)
        assert cause in statuses(op)["app"]["message"]
        assert any(cause in json.dumps(record) for record in records(op, level="error"))
        assert metric(op, "config_values_invalid", module="app") == metric(op, "config_values_invalid") == 1
    assert op.revisions("app") == [(1, "deployed")]
    assert metric(op, "config_values_errors_total") >= 1
    op.configure(app={"size": 2}, appEnabled=None)
    op.becomes("app", "app.size", 2)
    assert metric(op, "config_values_invalid") == 0


def test_maintenance_lasts_across_a_restart(op, tree):
    tree.hook(tree.module("010-app"), "h", afterHelm=1)
    op.configure(app={"v": 1}, appMaintenance="NoResourceReconciliation")
    op.start()
    labels = op.configmap("app")["metadata"]["labels"]
    assert (labels[MAINTENANCE], labels["heritage"]) == ("", "addon-operator")
    assert op.cluster.get(f"{op.secrets}/sh.helm.release.v1.app.v1")["metadata"]["labels"][MAINTENANCE] == "true"
    op.cluster.delete(f"{op.configmaps}/app")
    op.configure(app={"v": 2})
    until(lambda: len(tree.runs("h")) == 2, "hooks still run")
    assert op.stop() == 0

    op.start()
    assert (op.revisions("app"), op.configmap("app")) == ([(1, "deployed")], None)
    assert metric(op, "mm_module_maintenance", module="app", state="NoResourceReconciliation") == 1
    assert dumped(op, "/module/resource-monitor.json") == {"app": "No monitor"}
    op.configure(app=None, appMaintenance=None)
    until(lambda: op.configmap("app") and is_idle(op), "the release is upgraded")
    assert MAINTENANCE not in op.configmap("app")["metadata"]["labels"]
    op.cluster.delete(f"{op.configmaps}/app")
    until(lambda: op.configmap("app"), "auto-heal is back")
    assert metric(op, "modules_absent_resources_total", module="app", resource=f"{op.namespace}/ConfigMap/app") >= 1
