"""What hooks are given and what becomes of their output, in a running operator."""

import json
import os
import subprocess
import sys
from itertools import pairwise

from tests.harness import add, crd, emit, patch_from_context, patch_values, until
from tests.harness.observing import dumped, is_idle, metric, phases, statuses

KEEP_CONTEXTS = 'jq -c ".[]" "$BINDING_CONTEXT_PATH" >>"$0.txt"'


def script(tree, path, **answers):
    """An executable that does, for each list of arguments, what the shell text says."""
    cases = "".join(f'"{arguments}") {body}\n;;\n' for arguments, body in answers.items())
    return tree.write(path, f'#!/usr/bin/env bash\ncase "$*" in\n{cases}*) exit 1;;\nesac\n', executable=True)


def kept_contexts(hook):
    kept = hook.with_name(f"{hook.name}.txt")
    return [json.loads(line) for line in kept.read_text().split("\n")[:-1]] if kept.exists() else []


def test_version_0_batches_and_a_virtual_environment(op, tree):
    app = tree.module("010-app", template=None)
    watch = {"kind": "configmap", "event": ["add", "delete"], "objectName": "seen", "unknown": 1}
    watch["namespaceSelector"] = {"matchNames": [op.namespace]}
    config = {"onKubernetesEvent": [watch, watch | {"name": "deaf", "event": []}]}
    old = script(tree, app / "hooks/old.sh", **{"--config": f"echo '{json.dumps(config)}'", "": KEEP_CONTEXTS})

    entry = {"configVersion": "v1", "metadata": {"name": "same"}}
    entries = [entry | {"onStartup": 1}, entry | {"kubernetes": [op.watch(jqFilter=".metadata.name")]}]
    answers = {
        "hook list": "echo Found 2 items",
        "hook config": f"echo '{json.dumps({'version': 'v1', 'hooks': entries, 'readiness': {'afterHelm': 1}})}'",
        "hook run 0": patch_from_context("/app/env", "[env.MODULE_NAME, env.APPLICATION_NAME]"),
        "hook run 1": KEEP_CONTEXTS,
        "hook ready": KEEP_CONTEXTS,
    }
    batch = script(tree, app / "hooks/bundle", **answers)
    answers = {"hook list": "echo Found 1 items", "hook config": f"echo '{json.dumps([entry | {'beforeHelm': 1}])}'"}
    global_batch = script(tree, tree.global_hooks / "all", **answers, **{"hook run 0": KEEP_CONTEXTS})

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", app / "hooks/venv"], check=True)
    python = f"""#!/bin/false
import json, os, sys
if sys.argv[1:]:
    print("configVersion: v1\\nonStartup: 1")
else:
    with open(os.environ["VALUES_JSON_PATCH_PATH"], "w") as file:
        json.dump({add("/app/prefix", None)!r} | {{"value": sys.prefix}}, file)
"""
    tree.write(app / "hooks/own.py", python, executable=True)
    for skipped in ("lib/x", ".hidden", "notes.md", "deep/.git/x"):
        script(tree, app / "hooks" / skipped)
    facts = "{$cwd, $stdin, $zero, $count}"
    words = '--arg cwd "$PWD" --arg stdin "$(cat)" --arg zero "$0" --arg count $#'
    asker = tree.hook(app, "deep/asker", f"jq -n {words} '{facts}' >{tree.root}/facts", onStartup=1)
    op.start()

    assert dumped(op, "/module/app/values.json") == {"env": ["app", ""], "prefix": str(app / "hooks/venv")}
    expected = {"cwd": os.getcwd(), "stdin": "", "zero": str(asker), "count": "0"}
    assert json.loads((tree.root / "facts").read_text()) == expected
    assert list(dumped(op, "/module/app/snapshots.json")) == sorted(
        f"hooks/{name}"
        for name in ("bundle:same:0", "bundle:same:1", "bundle-readiness", "deep/asker", "old.sh", "own.py")
    )
    assert dumped(op, "/global/list.json") == {"globalHooks": ["all-same-0"]}
    assert [context["binding"] for context in kept_contexts(global_batch)] == ["beforeAll"]

    op.put("seen", labels={"watch": "maps"})
    until(lambda: len(kept_contexts(batch)) == 3, "the batch's entry hears of it")
    group = {"binding": "maps", "type": "Group", "groupName": "main"}
    assert kept_contexts(batch) == [
        group | {"snapshots": {"maps": []}},
        {"binding": "afterHelm", "snapshots": {}},
        group | {"snapshots": {"maps": [{"filterResult": "seen"}]}},
    ]
    op.put("seen", changed="yes")
    op.cluster.delete(f"{op.configmaps}/seen")
    until(lambda: len(kept_contexts(old)) >= 2, "the old hook hears of both events")
    about = {"resourceKind": "ConfigMap", "resourceNamespace": op.namespace, "resourceName": "seen"}
    assert kept_contexts(old) == [
        {"binding": "onKubernetesEvent", "resourceEvent": event} | about for event in ("add", "delete")
    ]


def test_rate_limits_fresh_snapshots_and_collapsing_ticks(op, tree):
    app = tree.module("010-app", template=None)
    limit = {"executionMinInterval": "1s", "executionBurst": 2}
    tree.hook(app, "limited", onStartup=1, beforeHelm=1, afterHelm=1, kubernetes=[op.watch("no")], settings=limit)
    lean = op.watch(jqFilter=".data.v", keepFullObjectsInMemory=False, executeHookOnSynchronization=False)
    gate = f"[[ -e {tree.root}/open ]]"
    tree.hook(app, "retried", gate, kubernetes=[lean | {"includeSnapshotsFrom": ["maps"]}])
    tree.hook(None, "ticker", gate, schedule=[{"crontab": "@every 1s", "name": "tick"}])
    op.start()
    op.put("one", labels={"watch": "maps"}, v="old")
    until(lambda: tree.runs("retried"), "the first attempt")
    first, *_, last = tree.runs("limited")
    assert len(tree.runs("limited")) == 4 and last.at - first.at > 1.5

    op.put("one", v="new")
    until(lambda: len(tree.runs("retried")[-1].contexts) == 2, "a retry takes in the next event")
    assert phases(op) == {"app": "Failed"}
    common = {"binding": "maps", "type": "Event", "snapshots": {"maps": [{"filterResult": "new"}]}}
    assert tree.runs("retried")[-1].contexts == [
        common | {"watchEvent": "Added", "filterResult": "old"},
        common | {"watchEvent": "Modified", "filterResult": "new"},
    ]
    ticks = until(lambda: len(runs := tree.runs("ticker")) >= 3 and runs, "the schedule is retried")
    assert [len(run.contexts) for run in ticks[:3]] == [1, 1, 1]
    assert all(later.at - earlier.at >= 2**turn for turn, (earlier, later) in enumerate(pairwise(ticks[:3])))
    (tree.root / "open").touch()
    op.configure(**{"global": {"fixed": True}})
    until(lambda: phases(op) == {"app": "Ready"} and is_idle(op), "both recover")


def test_outputs_apply_in_order_and_an_error_undoes_nothing(op, tree):
    def outputs(name):
        created = {"kind": "ConfigMap", "metadata": {"namespace": op.namespace, "name": name}}
        return (
            emit("METRICS_PATH", {"name": f"{name}-seen", "set": 4, "labels": {"a": "b"}}, {"name": "no_action"})
            + emit("KUBERNETES_PATCH_PATH", {"operation": "CreateIfNotExists", "object": created})
            + emit("CONFIG_VALUES_JSON_PATCH_PATH", add(f"/{name}/stored", 1))
            + patch_values(add(f"/{name}/early", 1))
        )

    endings = {
        "good": "",
        "late": patch_values({"op": "remove", "path": "/late/absent"}),
        "unparsed": 'echo "{" >>"$VALUES_JSON_PATCH_PATH"',
        "exited": "exit 3",
    }
    for name, ending in endings.items():
        module = tree.module(name, template=None)
        tree.hook(module, "h", outputs(name) + ending, kubernetes=[op.watch(allowFailure=True)])
    op.start()

    def applied(name):
        return [
            metric(op, f"{name}_seen", "/metrics/hooks", a="b", hook="hooks/h", module=name) == 4,
            op.configmap(name) is not None,
            name in op.configmap("addon-operator")["data"],
            "early" in dumped(op, f"/module/{name}/values.json"),
        ]

    assert {name: applied(name) for name in endings} == {
        "good": [True] * 4,
        "late": [True, True, True, False],
        "unparsed": [False] * 4,
        "exited": [False] * 4,
    }


def test_each_mistake_names_the_file_the_field_and_the_cause(op, tree):
    target = {"kind": "ConfigMap", "namespace": op.namespace, "name": "absent"}
    configs = {
        "key": ({"onStartUp": 1}, "onStartUp", "unknown"),
        "order": ({"beforeAll": 1}, "beforeAll", "global"),
        "crontab": ({"schedule": [{"crontab": "* * * * 7"}]}, "schedule[0].crontab", "7"),
        "filter": ({"kubernetes": [op.watch(jqFilter=".a |")]}, "jqFilter", "syntax"),
        "snapshot": ({"kubernetes": [op.watch(includeSnapshotsFrom=["nope"])]}, "includeSnapshotsFrom", "nope"),
        "kind": ({"kubernetes": [{"name": "things", "kind": "Thing"}]}, "things", "Thing"),
        "burst": ({"onStartup": 1, "settings": {"executionMinInterval": "1s"}}, "settings", "executionBurst"),
    }
    bodies = {
        "json": ('echo "op: add" >"$VALUES_JSON_PATCH_PATH"', "$VALUES_JSON_PATCH_PATH", "JSON"),
        "root": (patch_values(add("/other/x", 1)), "/other/x", "/root"),
        "parent": (patch_values(add("/parent/a/b", 1)), "/parent/a/b", "exist"),
        "schema": (patch_values(add("/schema/size", "big")), "schema.size", "expected an integer"),
        "stored": (emit("CONFIG_VALUES_JSON_PATCH_PATH", add("/stored/size", "big")), "stored.size", "an integer"),
        "metric": (emit("METRICS_PATH", {"name": "m", "action": "observe", "value": 1}), "$METRICS_PATH", "buckets"),
        "verb": (emit("KUBERNETES_PATCH_PATH", {"operation": "Make"}), "$KUBERNETES_PATCH_PATH", "Make"),
        "target": (
            emit("KUBERNETES_PATCH_PATH", {"operation": "MergePatch", "mergePatch": {"a": 1}} | target),
            "absent",
            "not found",
        ),
        "exit": ("echo out of luck >&2; exit 3", "code 3", "out of luck"),
    }
    expected = {}
    for name, (mistake, *words) in (configs | bodies).items():
        module = tree.module(name, template=None)
        for file in ("values", "config-values"):
            tree.write(module / f"openapi/{file}.yaml", {"properties": {"size": {"type": "integer"}}})
        body, config = ("", mistake) if name in configs else (mistake, {"onStartup": 1})
        expected[name] = [str(tree.hook(module, "h.sh", body, **config)), *words]
    undecided = tree.enabled_script(tree.module("script"), 'echo maybe >"$MODULE_ENABLED_RESULT"')
    expected["script"] = [str(undecided), "$MODULE_ENABLED_RESULT", "maybe"]
    tree.module("090-sound")
    op.start(wait=False)
    until(lambda: phases(op) == dict.fromkeys(expected, "Failed") | {"sound": "Ready"}, "all have been tried")

    said = {name: module["message"] for name, module in statuses(op).items()}
    assert {name: said[name] for name, words in expected.items() if not all(w in said[name] for w in words)} == {}
    assert "Traceback" not in op.log() and "internal error" not in op.log()
    assert op.http("/readyz") is None and not op.configmap("addon-operator").get("data")


def test_a_kind_that_appears_later_and_a_filter_that_fails(op, tree):
    group = f"{op.namespace}.example.com"
    late = {"name": "late", "apiVersion": f"{group}/v1", "kind": "widgets"}
    tree.hook(tree.module("010-waiting", template=None), "late", kubernetes=[late])
    picky = op.watch(jqFilter=".data.n | tonumber", keepFullObjectsInMemory=False, includeSnapshotsFrom=["maps"])
    tree.hook(tree.module("010-picky", template=None), "picky", kubernetes=[picky])
    op.put("one", labels={"watch": "maps"}, n="none")
    op.start(wait=False)
    until(lambda: phases(op) == {"picky": "Failed", "waiting": "Failed"}, "neither can synchronize")
    op.cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd(group, "v1"))
    op.put("one", n="1")
    op.converged()
    assert tree.contexts("late") == [{"binding": "late", "type": "Synchronization", "objects": []}]

    op.put("one", n="none")
    until(lambda: "An event is lost" in op.log(), "the filter fails on an event")
    op.put("two", labels={"watch": "maps"}, n="2")
    (event,) = until(lambda: tree.contexts("picky", type="Event"), "the next event arrives")
    assert event["snapshots"] == {"maps": [{"filterResult": 1}, {"filterResult": 2}]}
