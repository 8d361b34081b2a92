"""Settings change what the running operator does, and wrong ones stop it with a clear message."""

import shutil
import socket
from pathlib import Path

import yaml

from tests.harness import cli, crd, emit, until
from tests.harness.observing import dumped, is_idle, metric, phases, records, samples, statuses

NEVER_ENDS = """\
apiVersion: batch/v1
kind: Job
metadata: {name: never-ends, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}
"""


def test_settings_for_modules_releases_and_metrics(op, tree):
    late, early = tree.module("late"), tree.module("010-early", template=None)
    tree.hook(late, "late", afterHelm=1)
    tree.hook(early, "early", afterHelm=1, kubernetes=[op.watch(executeHookOnSynchronization=False)])
    groups = {name: f"{name.strip('_-')}.{op.namespace}.example.com" for name in ("doc-", "skip-")}
    for prefix, group in groups.items():
        tree.write(late / f"crds/{prefix}widgets.yaml", crd(group, "v1"))
    op.configure(lateEnabled="false")
    op.put("settings", late="v: 1")
    op.env["MODULES_DIR"] = op.env.pop("ADDON_OPERATOR_MODULES_DIR")
    op.start(
        "--config-map=settings",
        "--crd-filters=skip-",
        "--crd-extra-labels=heritage=us,team=a",
        "--prometheus-metrics-prefix=my_",
        "--debug-keep-tmp-files",
        ADDON_OPERATOR_CONFIG_MAP="overruled",
        UNNUMBERED_MODULES_ORDER="20",
        HELM_DRIVER="configmap",
        HELM_HISTORY_MAX="2",
        QUEUE_ACTIONS_METRICS="no",
        LOG_LEVEL="warn",
    )
    assert [run.hook for run in tree.runs()] == ["early", "late"]
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets."
    assert op.cluster.get(definitions + groups["skip-"]) is None
    for labelled in (op.cluster.get(definitions + groups["doc-"]), op.configmap("late")):
        assert labelled["metadata"]["labels"].items() >= {"heritage": "us", "team": "a"}.items()

    op.put("event", labels={"watch": "maps"})
    for version in (2, 3):
        op.put("settings", late=f"v: {version}")
        op.becomes("late", "late.v", version)
    until(lambda: is_idle(op), "the upgrade has ended")
    kept = op.cluster.get(op.configmaps, labelSelector="owner=helm")["items"]
    assert ([record["metadata"]["labels"]["version"] for record in kept], op.revisions("late")) == (["2", "3"], [])

    names = {sample.name for sample in samples(op)}
    assert "my_live_ticks" in names and not [name for name in names if "addon_operator" in name or "_action_" in name]
    assert op.stop() == 0
    assert list(Path(op.env["ADDON_OPERATOR_TMP_DIR"]).rglob("binding_context"))
    assert records(op, level="info") == []


def test_settings_for_the_connection(op, tree, proxy):
    config = yaml.safe_load(Path(op.cluster.kubeconfig).read_text())
    config["contexts"][0]["context"]["namespace"] = op.env.pop("ADDON_OPERATOR_NAMESPACE")
    config["current-context"] = ""
    objects = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": op.namespace, "name": f"made-{index}"}}
        for index in range(4)
    ]
    creating = emit("KUBERNETES_PATCH_PATH", *({"operation": "Create", "object": object} for object in objects))
    app = tree.module("010-app")
    tree.hook(app, "h", creating, onStartup=1)
    patching = {"operation": "MergePatch", "kind": "cm", "namespace": op.namespace, "name": "made-0"}
    body = emit("KUBERNETES_PATCH_PATH", patching | {"mergePatch": {"data": {"a": "b"}}})
    tree.hook(app, "patching", body, onStartup=2)
    stalled = proxy.stall(method="PATCH", path="made-0", times=1)
    op.start(
        f"--kube-config={tree.write('kubeconfig', config)}",
        f"--kube-context={config['contexts'][0]['name']}",
        f"--kube-server={proxy.url}",
        "--object-patcher-kube-client-qps=4",
        "--object-patcher-kube-client-burst=1",
        "--object-patcher-kube-client-timeout=1s",
        "--debug-kubernetes-api",
        KUBECONFIG="/dev/null",
    )
    assert op.deployed("app") and proxy.seen(method="POST", path="/secrets")
    first, *_, last = (r for r in proxy.seen(method="POST", path="/configmaps") if b"made-" in r.body)
    assert last.at - first.at > 0.5
    assert metric(op, "kubernetes_client_rate_limiter_latency_seconds_sum", verb="POST") > 0
    assert stalled.hits == 1 and op.configmap("made-0")["data"] == {"a": "b"}
    assert records(op, msg=f"POST {op.configmaps}: 201")


def test_the_operators_own_requests_can_be_limited(op, tree):
    tree.module("010-app")
    op.start("--kube-client-qps=10", "--kube-client-burst=1")
    assert op.deployed("app")
    assert metric(op, "kubernetes_client_rate_limiter_latency_seconds_sum", verb="GET") > 0


def test_time_limits_and_strict_mode(op, tree):
    tree.hook(tree.module("slow", template=None), "h", "sleep 60", onStartup=1)
    patient = tree.module("patient", template=None)
    tree.hook(patient, "h", "sleep 2.5", onStartup=1, settings={"executionTimeout": "1m"})
    tree.module("job", template=NEVER_ENDS)
    (tree.module("bare") / "values.yaml").unlink()
    op.start("--hook-timeout=2s", "--helm-timeout=1s", "--strict-check-values-mode-enabled", wait=False)
    said = {"slow": "2s", "job": " pre-", "bare": "bare/values.yaml"}
    expected = dict.fromkeys(said, "Failed") | {"patient": "Ready"}
    until(lambda: phases(op) == expected, "each has met its limit")
    assert {name: word for name, word in said.items() if word not in statuses(op)[name]["message"]} == {}


def test_an_empty_set_up_needs_no_subcommand_and_no_directories(op, tree):
    del op.env["ADDON_OPERATOR_MODULES_DIR"], op.env["ADDON_OPERATOR_GLOBAL_HOOKS_DIR"]
    op.cluster.delete(f"{op.configmaps}/addon-operator")
    shutil.rmtree(tree.modules)
    shutil.rmtree(tree.global_hooks)
    op.command = ["sh", "-c", 'cd "$0" && exec "$1"', tree.root, *op.command]
    op.start()
    assert dumped(op, "/module/list.json") == {"enabledModules": []}
    assert op.configmap("addon-operator")
    assert op.stop() == 0


def test_what_cannot_work_ends_the_start_with_its_cause(op, tree):
    hook = tree.write("bad-hooks/h.sh", "#!/bin/sh\necho no luck >&2; exit 1", executable=True)
    values = tree.write("bad-modules/values.yaml", "global: [")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        cases = {
            "--helm-timeout=5": ["--helm-timeout", "duration"],
            f"--modules-dir={tree.root}/absent": [f"{tree.root}/absent"],
            f"--modules-dir={values.parent}": [f"{values}:"],
            f"--global-hooks-dir={tree.root}/absent": [f"{tree.root}/absent"],
            f"--global-hooks-dir={hook.parent}": [str(hook), "no luck"],
            f"--tmp-dir={values}": [str(values), "temporary files"],
            "--kube-context=absent": ["context", "absent"],
            f"--prometheus-listen-port={port}": [str(port), "in use"],
        }
        for flag, words in cases.items():
            done = cli("start", flag, env=op.env, timeout=30)
            said = done.stdout + done.stderr
            assert done.returncode == 1 and all(word in said for word in words) and "Traceback" not in said, said
