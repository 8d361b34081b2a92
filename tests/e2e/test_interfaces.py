"""What probes, dashboards, log pipelines and runbooks rely on."""

import re
import stat
from pathlib import Path

import pytest

from tests.harness import free_port, until
from tests.harness.observing import debug, dumped, fetch, is_idle, metric, records, samples

HOOK = "hook binding queue activation"
WATCH = "module hook binding queue kind"
HOOK_SERIES = ["run_seconds_sum", "run_user_cpu_seconds_sum", "run_sys_cpu_seconds_sum", "run_max_rss_bytes"]
HOOK_SERIES += ["success_total", "errors_total", "allowed_errors_total"]
SERIES = {
    "live_ticks": "",
    "binding_count": "module hook",
    "config_values_errors_total": "",
    "convergence_total": "activation",
    "convergence_seconds": "activation",
    "module_run_seconds_sum": "module activation",
    "module_helm_seconds_sum": "module activation",
    "helm_operation_seconds_sum": "module activation operation",
    "mm_module_info": "module enabled critical",
    "task_wait_in_queue_seconds_total": "module hook binding queue",
    "tasks_queue_length": "queue",
    "tasks_queue_head_info": "queue module task_type hook",
    "tasks_queue_action_duration_seconds_sum": "queue_name queue_action",
    "kube_snapshot_objects": WATCH,
    "kube_jq_filter_duration_seconds_sum": WATCH,
    "kube_event_duration_seconds_sum": WATCH,
    "kubernetes_client_request_result_total": "code method host component",
    **{f"global_hook_{name}": HOOK for name in HOOK_SERIES},
    **{f"module_hook_{name}": f"module {HOOK}" for name in HOOK_SERIES},
}


def test_routes_follow_the_converge(op, tree):
    gate = tree.root / "gate"
    tree.hook(tree.module("010-app", template=None), "h", f"until rm {gate}; do sleep 0.1; done", beforeHelm=1)
    tcp, socket = free_port(), Path(op.env["DEBUG_UNIX_SOCKET"]).parent / "new/debug.socket"
    op.env["DEBUG_UNIX_SOCKET"] = str(socket)
    op.start(f"--debug-http-addr=127.0.0.1:{tcp}", wait=False)
    until(lambda: tree.runs("h"), "the module runs")
    assert fetch(op.port, "/healthz")[:2] == (200, "")
    assert fetch(op.port, "/readyz")[:2] == (500, "Startup converge in progress\n")
    assert op.http("/status/converge") == "STARTUP_CONVERGE_IN_PROGRESS: 2 tasks\n"
    assert debug(op, "/queue/list.text").text == (
        "Queue 'main': length 2, status: 'run first task'\n\n"
        " 1. ModuleRun:main:app:OperatorStartup\n"
        " 2. ConvergeModules:main:converge:OperatorStartup\n\n"
        "Summary:\n- 'main' queue: 2 tasks.\n- total 2 tasks to handle.\n"
    )

    gate.touch()
    op.converged()
    idle = "STARTUP_CONVERGE_DONE\nCONVERGE_WAIT_TASK\n"
    assert (op.http("/readyz"), op.http("/status/converge")) == ("Startup converge done.\n", idle)
    assert debug(op, "/queue/list.text?showEmpty=true").text == (
        "Empty queues (1):\n- main\n\nSummary:\n- 'main' queue: empty.\n- no tasks to handle.\n"
    )
    op.configure(app={"a": 1})
    until(lambda: len(tree.runs("h")) == 2, "the module runs alone")
    assert op.http("/status/converge") == idle
    op.configure(**{"global": {"a": 1}})
    later = "STARTUP_CONVERGE_DONE\nCONVERGE_IN_PROGRESS: 2 tasks\n"
    until(lambda: op.http("/status/converge") == later, "a converge is shown")
    assert op.http("/status/converge?output=json") == (
        '{"CONVERGE_IN_PROGRESS":2,"CONVERGE_WAIT_TASK":false,"STARTUP_CONVERGE_DONE":true,'
        '"STARTUP_CONVERGE_IN_PROGRESS":0,"STARTUP_CONVERGE_NOT_STARTED":false}\n'
    )

    routes = [line.removeprefix("GET ") for line in op.http("/discovery").splitlines()]
    assert {*routes} == {"/", "/healthz", "/readyz", "/status/converge", "/metrics", "/metrics/hooks", "/discovery"}
    assert {fetch(op.port, route).status for route in routes} == {200}
    assert fetch(op.port, "/").type == "text/html"
    assert fetch(op.port, "/module/app/values.json").status == 404

    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    answers = {
        "/": (200, "text/plain"),
        "/graph": (200, "text/plain"),
        "/module/list.text": (200, "text/plain"),
        "/module/app/values.json": (200, "application/json"),
        "/global/config.yaml": (200, "application/yaml"),
        "/module/nosuch/values.json": (500, "text/plain"),
        "/module/app/values.text": (404, "text/plain"),
    }
    for route, expected in answers.items():
        reply = debug(op, route)
        assert (reply.status, reply.type) == expected and fetch(tcp, route) == reply, route
    for route in ("/module/app/render", "/global/snapshots.json", "/module/app/values.json?showSecrets=true"):
        assert (debug(op, route).status, fetch(tcp, route).status) == (200, 403), route
    assert fetch(tcp, "/module/app/reconcile", "POST").status == 403

    def set_level(query):
        return debug(op, f"/config/set?name=log.level&{query}", "POST").status

    def level():
        return next(item for item in dumped(op, "/config/list.json") if item["name"] == "log.level")

    assert [set_level(query) for query in ("value=loud", "value=warn&duration=soon", "value=debug")] == [400, 400, 200]
    assert level()["value"] == "debug" and "expireAt" in level()
    assert set_level("value=error&duration=200ms") == 200
    until(lambda: level()["value"] == "info", "the level reverts")


def test_metrics_and_log_fields(op, tree):
    app = tree.module("010-app")
    tree.module("020-off", enabled=False)
    tree.enabled_script(app, 'echo true >"$MODULE_ENABLED_RESULT"')
    printing = """printf 'plain\\n\\n%010001d\\n' 0; printf '{"level":"warn",\\n"time":1,"k":2}\\n' >&2"""
    hook = tree.hook(app, "h.sh", printing, beforeHelm=1, kubernetes=[op.watch(jqFilter=".data", queue="side")])
    tree.hook(None, "g.sh", "exit 1", kubernetes=[op.watch(queue="stuck", executeHookOnSynchronization=False)])
    tree.hook(None, "first.sh", onStartup=1)
    op.start("--log-level=DEBUG", "--log-proxy-hook-json")
    op.put("one", labels={"watch": "maps"}, v="1")
    op.put("one", v="2")
    until(lambda: len(tree.contexts("h.sh", type="Event")) == 2, "the hook has seen both events")
    until(lambda: metric(op, "global_hook_errors_total", queue="stuck") and is_idle(op), "the global hook has failed")

    found = {(s.name.removeprefix("addon_operator_"), frozenset(s.labels)) for s in samples(op)}
    assert {(name, frozenset(labels.split())) for name, labels in SERIES.items()} - found == set()
    assert "# TYPE addon_operator_live_ticks counter" in op.http("/metrics")
    mine = {"module": "app", "hook": "hooks/h.sh"}
    assert metric(op, "binding_count", **mine) == 2
    assert metric(op, "convergence_total", activation="OperatorStartup") == 1
    assert metric(op, "module_hook_success_total", binding="kubernetes", activation="OperatorStartup", **mine) == 1
    assert metric(op, "module_hook_success_total", binding="beforeHelm") is None
    assert metric(op, "module_hook_errors_total", queue="side", **mine) == 0
    assert metric(op, "module_hook_run_max_rss_bytes", hook="enabled", binding="enabled") > 2**19
    assert metric(op, "kube_snapshot_objects", binding="maps", kind="ConfigMap", queue="side", **mine) == 1
    assert metric(op, "task_wait_in_queue_seconds_total", binding="maps", queue="side", **mine) > 0
    assert metric(op, "tasks_queue_head_info", queue="stuck", module="", task_type="GlobalHookRun", hook="g.sh") == 1
    assert metric(op, "mm_module_info", module="off", enabled="false", critical="true") == 1
    assert metric(op, "mm_module_maintenance") is None

    def buckets(name):
        bounds = {s.labels["le"] for s in samples(op) if s.name == f"addon_operator_{name}_seconds_bucket"}
        return " ".join(sorted(bounds, key=float))

    assert buckets("module_run") == "0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 5 10 +Inf"
    assert buckets("kube_event_duration") == "0 0.001 0.002 0.005 0.01 0.02 0.05 0.1 0.2 0.5 1 2 5 10 +Inf"
    operations = dumped(op, "/module/app/snapshots.json")["hooks/h.sh"]["maps"]["operations"]
    assert operations["sinceStart"] == {"count": 1, "added": 1, "modified": 1, "deleted": 0, "cleaned": 0}

    for record in records(op):
        assert record.keys() >= {"level", "msg", "logger", "source", "operator.component"}
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", record["time"])
    about = mine | {"hook.type": "module", "path": str(hook), "binding": "kubernetes", "binding.name": "maps"}
    (line,) = records(op, msg="plain", level="info", output="stdout", queue="side", watchEvent="Added", **about)
    of_run = records(op, **{"task.id": line["task.id"], "event.id": line["event.id"]})
    assert [record["task.flow"] for record in of_run if "task.flow" in record] == ["start", "end"]
    assert [r["msg"] for r in of_run if r.get("output") == "stdout"] == ["plain", "0" * 10_000 + ":truncated"]
    (proxied,) = (record for record in of_run if record.get("output") == "stderr")
    assert proxied.items() >= {"level": "warn", "msg": "hook result", "hook_k": 2, "proxyJsonLog": True}.items()
    assert records(op, queue="side", **{"task.flow": "add"})
    assert records(op, binding="beforeHelm", **{"event.type": "OperatorStartup"})
    assert "g.sh exited with code 1" in records(op, level="error", **{"hook.type": "global"})[0]["error"]


@pytest.mark.parametrize(("type", "level"), [("text", "INFO "), ("color", "\x1b[36mINFO \x1b[0m")])
def test_logs_for_people(op, tree, type, level):
    tree.hook(None, "g.sh", "echo hello there", onStartup=1)
    op.start(LOG_TYPE=type, LOG_NO_TIME="true")
    (line,) = (line for line in op.log().splitlines() if "hello there" in line)
    assert line.startswith(f"{level} hello there ") and "hook=g.sh" in line
    assert op.stop() == 0
