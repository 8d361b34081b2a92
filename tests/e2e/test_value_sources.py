"""The Secret and ModuleConfigs as sources of values, and what ModuleConfigs tell."""

import base64
import json

import pytest
import yaml

from tests.harness import add, emit, until
from tests.harness.observing import debug
from tests.harness.releasing import install_module_configs, reaches, remove_module_configs, serving_webhooks
from tests.harness.tree import VALUES_TEMPLATE


@pytest.fixture
def configs(cluster, op):
    """The path of the operator's ModuleConfigs. Other tests' operators would use the CRD, so it goes afterwards."""
    remove_module_configs(cluster)
    install_module_configs(cluster)
    yield f"/apis/addon-operator.io/v1alpha1/namespaces/{op.namespace}/moduleconfigs"
    op.kill()
    remove_module_configs(cluster)


def schema(tree, module, **properties):
    tree.write(module / "openapi/config-values.yaml", {"type": "object", "properties": properties})


def events(op):
    return op.cluster.get(f"/api/v1/namespaces/{op.namespace}/events")["items"]


def test_secrets_are_masked_wherever_text_leaves(op, tree, cluster, configs):
    leak = '{{ if .Values.chart.password }}{{ fail (printf "no %s" (.Values.chart.password | b64enc)) }}{{ end }}'
    tree.module("010-chart", template=leak)
    hooked, strict = tree.module("010-hooked"), tree.module("010-strict")
    schema(tree, hooked, token={"type": "string", "x-sensitive": True}, pin={"type": "integer"})
    schema(tree, strict, key={"type": "string", "x-sensitive": True, "pattern": "^a"}, port={"type": "integer"})
    copy = """jq '[{op: "add", path: "/hooked/url", value: "db://\\(.hooked.token)@host"}]' "$VALUES_PATH" """
    tree.hook(hooked, "copy.sh", copy + '>"$VALUES_JSON_PATCH_PATH"', beforeHelm=1)
    tree.hook(hooked, "tell.sh", 'cat "$VALUES_PATH"; jq -r .hooked.url "$VALUES_PATH" >&2; exit 1', afterHelm=1)
    op.configure(hooked={"token": "hush-token"}, strict={"key": "hush-refused"})
    data = {"chart": "password: hush-password", "hooked": "pin: 86753091", "strict": "port: hush-port"}
    cluster.create(op.secrets, {"metadata": {"name": "addon-operator"}, "stringData": data})
    op.start(wait=False, LOG_LEVEL="debug")
    reaches(op, "chart", "Failed", "no ***")
    reaches(op, "hooked", "Failed", "tell.sh")
    reaches(op, "strict", "Waiting", "port")
    until(lambda: sum(event["type"] == "Warning" for event in events(op)) >= 2, "the failures are Events")

    routes = [f"/module/hooked/{dump}.json" for dump in ("values", "config", "patches", "explain")]
    routes += ["/status.json", "/queue/list.text", "/queue/main.json", "/module/strict/explain.json"]
    said = {route: debug(op, route).text for route in routes} | {route: op.http(route) for route in ("/", "/metrics")}
    said |= {"log": op.log(), "events": json.dumps(events(op)), "status": json.dumps(cluster.get(configs))}
    assert "db://***@host" in said["log"] and "db://***@host" in said["/module/hooked/patches.json"]
    for secret in ("hush-", "86753091", base64.b64encode(b"hush-password").decode()):
        assert [where for where, text in said.items() if secret in text] == []


def test_config_patches_go_to_their_source_and_vanished_sources_stay_in_force(op, tree, cluster, configs):
    names = ("plain", "held", "secret", "token", "new")
    app = tree.module("010-app")
    schema(tree, app, **{name: {"type": "string", "x-sensitive": name == "token"} for name in (*names, "tick")})
    patch = [add(f"/app/{name}", f"{name}-patched") for name in names]
    tree.hook(app, "h.sh", emit("CONFIG_VALUES_JSON_PATCH_PATH", patch), onStartup=1)
    op.configure(app=dict.fromkeys(names[:3], "from-map"))
    spec = {"settings": dict.fromkeys(names[1:3], "from-config")}
    header = {"apiVersion": "addon-operator.io/v1alpha1", "kind": "ModuleConfig"}
    cluster.create(configs, header | {"metadata": {"name": "app"}, "spec": spec})
    cluster.create(op.secrets, {"metadata": {"name": "addon-operator"}, "stringData": {"app": "secret: from-secret"}})
    op.start()
    patched = {name: f"{name}-patched" for name in names}
    assert op.value("app", "app") == patched
    in_map = {"plain": "plain-patched", "new": "new-patched", "held": "from-map", "secret": "from-map"}
    assert yaml.safe_load(op.configmap("addon-operator")["data"]["app"]) == in_map
    settings = {"held": "held-patched", "secret": "from-config"}
    assert cluster.get(f"{configs}/app")["spec"]["settings"] == settings
    in_secret = yaml.safe_load(base64.b64decode(cluster.get(f"{op.secrets}/addon-operator")["data"]["app"]))
    assert in_secret == {"secret": "secret-patched", "token": "token-patched"}

    cluster.delete(f"{op.secrets}/addon-operator")
    remove_module_configs(cluster)
    op.configure(app=in_map | {"tick": "1"})
    op.becomes("app", "app", patched | {"tick": "1"})
    assert len(op.revisions("app")) == 2
    assert "Secret addon-operator is out of reach" in op.log() and "ModuleConfig is out of reach" in op.log()

    install_module_configs(cluster)
    op.configure(app=in_map | {"tick": "2"})  # spares the wait for the slow timer
    assert until(lambda: cluster.get(f"{configs}/app"), "the ModuleConfig is restored")["spec"]["settings"] == settings
    op.becomes("app", "app", patched | {"tick": "2"})
    cluster.delete(f"{configs}/app")
    op.becomes("app", "app.held", "from-map")


def test_a_ready_operator_has_made_the_module_configs(op, tree, cluster, configs):
    tree.module("010-app")
    tree.module("020-off", enabled=False)
    op.start()
    made = {config["metadata"]["name"]: "status" in config for config in cluster.get(configs)["items"]}
    assert made == {"app": True, "off": True}


def test_module_configs_that_cannot_be_made_do_not_keep_the_operator_unready(op, tree, cluster, proxy, configs):
    tree.module("010-app")
    stalled = proxy.stall(method="POST", path="/moduleconfigs")
    op.start(KUBECONFIG=proxy.kubeconfig)
    assert stalled.hits and not cluster.get(configs)["items"]


def test_module_configs_tell_what_is_wrong_and_refuse_invalid_settings(op, tree, cluster, configs):
    def kubectl(*arguments):
        return cluster.tool("kubectl", "-n", op.namespace, *arguments)

    def status(name):
        return (cluster.get(f"{configs}/{name}") or {}).get("status", {})

    check = '{{ if eq (.Values.app.size | int) 13 }}{{ fail "unlucky\\nsize" }}{{ end }}\n'
    app = tree.module("010-app", {"size": 1}, template=check + VALUES_TEMPLATE)
    schema(tree, app, size={"type": "integer"})
    tree.hook(app, "slow.sh", "sleep 0.5", beforeHelm=1)
    tree.module("020-off", enabled=False)
    with serving_webhooks(op):
        op.start()
        until(lambda: status("off").get("phase") == "Disabled" and status("app").get("phase") == "Ready", "both tell")
        assert cluster.get(f"{configs}/off")["spec"] == {}
        for size in (2, 3):
            cluster.patch(f"{configs}/app", {"spec": {"settings": {"size": size}}})
            kubectl("wait", "--for=condition=Ready", "moduleconfig/app")
            assert op.value("app", "app.size") == size == status("app")["revision"]

        refused = cluster.request(
            "PATCH",
            f"{configs}/app",
            json={"spec": {"settings": {"size": "big"}}},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        assert refused.status_code == 422 and "size" in refused.text and "integer" in refused.text

        cluster.patch(f"{configs}/app", {"spec": {"settings": {"size": 13}}})
        kubectl("wait", "--for=jsonpath={.status.phase}=Failed", "moduleconfig/app")
        table = kubectl("get", "moduleconfigs")
        assert "unlucky size" in table and "offEnabled is set to false" in table
        assert [(c["type"], c["status"]) for c in status("app")["conditions"]] == [
            ("Ready", "False"),
            ("Healthy", "True"),
        ]
        failure = until(lambda: [event for event in events(op) if event["type"] == "Warning"], "it is an Event")[0]
        assert (failure["involvedObject"]["name"], failure["reason"]) == ("app", "Failed")

        cluster.patch(f"{configs}/app", {"spec": {"enabled": False}})
        until(lambda: status("app")["phase"] == "Disabled", "it is disabled")
        assert not op.revisions("app") and "revision" not in status("app")
