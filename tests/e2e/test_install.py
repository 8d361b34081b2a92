"""`addon-operator install` on the real API server."""

import os
import subprocess

import pytest
import yaml

from tests.harness import COMMAND, Cluster, cli, until

TYPE = "--api-server-service-type"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One of its own, with controllers: the CRD and the nodes would change what other tests' operators do."""
    with Cluster(tmp_path_factory.mktemp("install"), controllers=True) as running:
        yield running


def deployment(op):
    return f"/apis/apps/v1/namespaces/{op.namespace}/deployments/addon-operator"


def service(op):
    return f"/api/v1/namespaces/{op.namespace}/services/addon-operator"


def pods(op):
    return op.cluster.get(f"/api/v1/namespaces/{op.namespace}/pods")["items"]


def elects(pod):
    return {"name": "ADDON_OPERATOR_HA", "value": "true"} in pod["spec"]["containers"][0]["env"]


def test_a_second_run_changes_nothing_and_keeps_what_the_user_set(op, cluster):
    op.configure(app={"mine": 1})
    first = op.ask("install", "--image", "example/addons:1")
    assert "ConfigMap addon-operator: kept" in first and "Deployment addon-operator: created" in first
    cluster.tool("kubectl", "-n", op.namespace, "set", "env", "deployment/addon-operator", "LOG_LEVEL=debug")
    before = cluster.get(deployment(op))["spec"]
    second = op.ask("install")
    assert "created" not in second and "updated" not in second
    assert cluster.get(deployment(op))["spec"] == before
    assert op.configmap("addon-operator")["data"] == {"app": "mine: 1\n"}


def test_a_flag_that_is_left_out_keeps_what_is_deployed(op, cluster):
    op.ask("install", "--image=example/addons:1", "--replicas=3", TYPE, "NodePort", "--profile=prod, eu")
    expected, exposed = cluster.get(deployment(op))["spec"], cluster.get(service(op))["spec"]
    assert {"name": "ADDON_OPERATOR_PROFILE", "value": "prod,eu"} in expected["template"]["spec"]["containers"][0][
        "env"
    ]
    op.ask("install", "--image=example/addons:2")
    expected["template"]["spec"]["containers"][0]["image"] = "example/addons:2"
    assert (cluster.get(deployment(op))["spec"], cluster.get(service(op))["spec"]) == (expected, exposed)
    cluster.patch(deployment(op), {"spec": {"replicas": 0}})
    assert "scaled to 0, and stays so" in op.ask("install")
    assert cluster.get(deployment(op))["spec"] == expected | {"replicas": 0}
    op.ask("install", "--profile=")
    assert "PROFILE" not in str(cluster.get(deployment(op))["spec"])


def test_replicas_that_were_scaled_up_by_hand_get_an_election(op, cluster):
    op.ask("install")
    cluster.patch(deployment(op), {"spec": {"replicas": 2}})
    op.ask("install")
    spec = cluster.get(deployment(op))["spec"]
    assert spec["replicas"] == 2 and elects(spec["template"])


def test_it_succeeds_only_when_kubectl_can_ask_for_module_configs(op, cluster):
    rival, _ = yaml.safe_load_all(op.ask("crds"))
    cluster.tool("kubectl", "delete", "crd", rival["metadata"]["name"], "--ignore-not-found")
    rival["metadata"]["name"] = "rivals.addon-operator.io"
    rival["spec"]["names"] = {"kind": "Rival", "plural": "rivals", "shortNames": ["moduleconfigs"]}
    cluster.tool("kubectl", "create", "-f", "-", stdin=yaml.safe_dump(rival))
    cluster.tool("kubectl", "wait", "crd/rivals.addon-operator.io", "--for=jsonpath={.status.acceptedNames.kind}=Rival")
    held = cli("install", "--timeout=0.2", env=op.env)
    cluster.tool("kubectl", "delete", "crd/rivals.addon-operator.io")
    assert held.returncode == 1 and "ModuleConfigs are not served" in held.stderr
    op.ask("install")
    cluster.tool("kubectl", "get", "moduleconfigs")


def test_its_pods_pass_the_restricted_security_standard(cluster):
    namespace = cluster.namespace(**{"pod-security.kubernetes.io/enforce": "restricted"})
    assert cli("install", "--namespace", namespace, env={"KUBECONFIG": str(cluster.kubeconfig)}).returncode == 0
    until(lambda: cluster.get(f"/api/v1/namespaces/{namespace}/pods")["items"], "a pod is admitted")


def test_the_printed_manifests_apply_and_keep_the_configuration(op, cluster):
    apply = ["kubectl", "apply", "--server-side", "--field-manager=addon-operator-install", "-f", "-"]
    op.configure(app="a: 1")
    cluster.tool(*apply, stdin=op.ask("install", "--dry-run"))
    assert op.configmap("addon-operator")["data"] == {"app": "a: 1"}
    assert "Deployment addon-operator: unchanged" in op.ask("install")


def test_a_new_namespace_gets_a_config_map_but_a_lost_one_is_not_replaced(cluster):
    def install():
        return cli("install", env={"KUBECONFIG": str(cluster.kubeconfig)}).stdout

    base = "/api/v1/namespaces/addon-operator"
    assert "ConfigMap addon-operator: created" in install()
    record = {"name": "sh.helm.release.v1.app.v1", "labels": {"owner": "helm", "moduleChecksum": "0"}}
    cluster.create(f"{base}/secrets", {"metadata": record})
    cluster.delete(f"{base}/configmaps/addon-operator")
    assert "missing, and not created" in install()
    assert cluster.get(f"{base}/configmaps/addon-operator") is None


def test_electing_pods_never_run_beside_one_that_does_not_elect(op, cluster):
    op.ask("install")
    [old] = until(lambda: pods(op), "there is a pod")
    held = f"/api/v1/namespaces/{op.namespace}/pods/{old['metadata']['name']}"
    cluster.create(f"{held}/binding", {"metadata": {"name": old["metadata"]["name"]}, "target": {"name": "slow-node"}})
    refused = cli("install", "--replicas=2", "--timeout=1s", env=op.env)
    assert refused.returncode == 1 and "has not stopped" in refused.stderr
    assert [elects(pod) for pod in pods(op)] == [False]
    cluster.delete(f"{held}?gracePeriodSeconds=0")  # as its kubelet would
    op.ask("install", "--replicas=2")
    until(lambda: [elects(pod) for pod in pods(op)] == [True, True], "two pods elect")
    op.ask("install", "--replicas=1")
    assert cluster.get(deployment(op))["spec"]["strategy"] == {"type": "Recreate"}
    until(lambda: [elects(pod) for pod in pods(op)] == [False], "one pod is left")


def test_a_deployment_from_elsewhere_is_left_alone(op, cluster):
    cluster.tool("kubectl", "-n", op.namespace, "create", "deployment", "addon-operator", "--image=theirs")
    done = cli("install", env=op.env)
    assert done.returncode == 1 and "delete deployment addon-operator" in done.stderr
    assert cluster.get(service(op)) is None


def test_node_port_addresses(op, cluster):
    nodes = {"a": {"InternalIP": "192.0.2.1", "ExternalIP": "198.51.100.1"}, "b": {"InternalIP": "2001:db8::2"}}
    for name, known in nodes.items():
        addresses = [{"type": type, "address": address} for type, address in known.items()]
        cluster.create("/api/v1/nodes", {"metadata": {"name": name}, "status": {"addresses": addresses}})
    said = op.ask("install", TYPE, "NodePort")
    port = cluster.get(service(op))["spec"]["ports"][0]["nodePort"]
    assert said.endswith(f"Status page:\n  http://198.51.100.1:{port}/\n  http://[2001:db8::2]:{port}/\n")
    said = op.ask("install", "--api-server-advertise-address", "ops.example.com")
    assert said.endswith(f"Status page:\n  http://ops.example.com:{port}/\n")
    assert "port-forward" in op.ask("install", TYPE, "ClusterIP")
    assert "nodePort" not in cluster.get(service(op))["spec"]["ports"][0]


def test_load_balancer_addresses(op, cluster):
    late = cli("install", TYPE, "LoadBalancer", "--timeout=0.2", env=op.env)
    assert late.returncode == 1 and "is installed, but its load balancer got no address" in late.stderr
    command = [*COMMAND, "install", TYPE, "LoadBalancer"]
    with subprocess.Popen(command, env=os.environ | op.env, stdout=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Waiting") for line in process.stdout)
        ingress = [{"ip": "198.51.100.9"}, {"hostname": "lb.example.com"}]
        cluster.patch(f"{service(op)}/status", {"status": {"loadBalancer": {"ingress": ingress}}})
        assert process.stdout.read() == "Status page:\n  http://198.51.100.9:9650/\n  http://lb.example.com:9650/\n"


def test_module_configs_keep_any_settings_and_show_what_is_wrong(op, cluster):
    op.ask("install")
    collection = f"/apis/addon-operator.io/v1alpha1/namespaces/{op.namespace}/moduleconfigs"
    spec = {"enabled": True, "settings": {"any": [{"thing": 1}], "cleared": None}}
    body = {"apiVersion": "addon-operator.io/v1alpha1", "kind": "ModuleConfig", "metadata": {"name": "dns"}}
    assert cluster.request("POST", collection, json=body | {"spec": {"maintenance": "on"}}).status_code == 422
    assert cluster.create(collection, body | {"spec": spec})["spec"] == spec
    ready = {"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    status = {"phase": "Failed", "message": "hook a: exited with code 1", "revision": 4, "conditions": [ready]}
    cluster.patch(f"{collection}/dns/status", {"status": status})
    name, phase, since, *rest = cluster.tool(
        "kubectl", "-n", op.namespace, "get", "moduleconfigs", "--no-headers"
    ).split()
    assert (name, phase, " ".join(rest)) == ("dns", "Failed", "4 hook a: exited with code 1")
    assert "y" in since
