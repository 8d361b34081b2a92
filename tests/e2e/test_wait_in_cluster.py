"""`addon-operator wait` on the real API server, with no more rights than it prints."""

import asyncio
import json
import os
import subprocess

import pytest

from addon_operator.kube.api import ApiError
from addon_operator.kube.transport import retry_forever
from addon_operator.pod.cluster import verified_api
from tests.harness import COMMAND, cli, crd, holds, until

READY = {"conditions": [{"type": "Ready", "status": "True"}]}
CONTAINERS = [{"name": "c", "image": "i"}]


class Waiter:
    def __init__(self, cluster, log):
        self.cluster, self.namespace, self._log, self.process = cluster, cluster.namespace(), log, None
        self.token = cluster.account_token(self.namespace, "app")
        self.env = {"NAMESPACE": self.namespace, "POD_NAME": "me", "COMMAND": "echo started"}
        self.env["KUBECONFIG"] = str(cluster.service_account(self.namespace, "app"))

    def needs(self, **variables):
        self.env |= {f"DEPENDENCY_{name}": v if isinstance(v, str) else json.dumps(v) for name, v in variables.items()}

    def grant(self):
        rights = cli("wait", "--print-rbac", "--service-account", "app", env=self.env).stdout
        self.cluster.tool("kubectl", "apply", "-f", "-", stdin=rights)

    def start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*COMMAND, "wait"], env=os.environ | self.env, stdout=log, stderr=log)

    def says(self, *texts):
        for text in texts:
            until(lambda text=text: text in self._log.read_text(), f"it logs {text!r}")

    def finishes(self):
        assert self.process.wait(40) == 0
        assert self._log.read_text().endswith("started\n")

    def add(self, prefix, plural, name, namespace=None, metadata=None, **body):
        """Create an object, and return its path."""
        collection = f"{prefix}/namespaces/{namespace or self.namespace}/{plural}"
        self.cluster.create(collection, {"metadata": {"name": name, **(metadata or {})}, **body})
        return f"{collection}/{name}"

    def pod(self, name, node, namespace=None, **metadata):
        return self.add("/api/v1", "pods", name, namespace, metadata, spec={"nodeName": node, "containers": CONTAINERS})

    def job(self, name, **labels):
        spec = {"template": {"spec": {"containers": CONTAINERS, "restartPolicy": "Never"}}}
        return self.add("/apis/batch/v1", "jobs", name, metadata={"labels": labels}, spec=spec)

    def serve(self, service, namespace=None):
        metadata = {"labels": {"kubernetes.io/service-name": service}}
        body = {"addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": True}}]}
        return self.add("/apis/discovery.k8s.io/v1", "endpointslices", service, namespace, metadata, **body)

    def set_status(self, path, status):
        self.cluster.patch(f"{path}/status", {"status": status})


@pytest.fixture
def waiter(cluster, tmp_path):
    waiter = Waiter(cluster, tmp_path / "log")
    yield waiter
    if waiter.process:
        waiter.process.kill()
        waiter.process.wait()
        print((tmp_path / "log").read_text())


def test_every_kind_of_dependency_with_only_the_printed_rights(waiter, cluster):
    other = cluster.namespace()
    phase = [{"key": "status.phase", "value": "Active"}]
    waiter.needs(
        SERVICE=f"{other}:db",
        JOBS="migrate",
        JOBS_JSON=[{"labels": {"step": "seed"}}],
        DAEMONSET=f"{other}:ovs",
        POD_JSON=[{"namespace": other, "labels": {"app": "cache"}, "requireSameNode": True}],
        CONTAINER="c",
        CUSTOM_RESOURCE=[{"apiVersion": "v1", "kind": "Namespace", "name": other, "fields": phase}],
    )
    daemon = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "ovs", "uid": "1"}]}
    me, jobs = waiter.pod("me", "here"), [waiter.job("migrate"), *(waiter.job(name, step="seed") for name in "ab")]
    waiter.set_status(waiter.pod("far", "there", other, labels={"app": "cache"}, **daemon), READY)
    waiter.grant()
    waiter.start()
    waiter.says("it has no endpoints", "migrate has 0 of 1", "ovs: there is no pod on this node", "c: it is not ready")

    waiter.serve("db", other)
    waiter.set_status(waiter.pod("near", "here", other, labels={"app": "cache"}, **daemon), READY)
    state = {"name": "c", "ready": True, "restartCount": 0, "image": "i", "imageID": ""}
    waiter.set_status(me, {"containerStatuses": [state]})
    for job in jobs[:2]:
        waiter.set_status(job, {"succeeded": 1})
    waiter.says("db is ready", "ovs is ready", "c is ready", "migrate is ready", "step=seed: b has 0 of 1")
    cluster.delete(jobs[0])
    waiter.set_status(jobs[2], {"succeeded": 1})
    waiter.finishes()


def test_a_daemon_set_that_is_not_meant_for_this_node_is_not_awaited(waiter, cluster):
    node, labels = waiter.namespace, {"app": "gpu"}
    cluster.create("/api/v1/nodes", {"metadata": {"name": node, "labels": {"gpu": "yes"}}})
    try:
        waiter.pod("me", node)
        template = {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS, "nodeSelector": {"gpu": "yes"}}}
        waiter.add(
            "/apis/apps/v1", "daemonsets", "gpu", spec={"selector": {"matchLabels": labels}, "template": template}
        )
        waiter.needs(DAEMONSET="gpu")
        waiter.grant()
        waiter.start()
        waiter.says("gpu: there is no pod on this node\n")
        cluster.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": {"gpu": "no"}}})
        waiter.finishes()
    finally:
        cluster.delete(f"/api/v1/nodes/{node}")


def test_a_missing_right_is_named_and_tried_again(waiter):
    waiter.needs(JOBS="j")
    waiter.set_status(waiter.job("j"), {"succeeded": 1})
    waiter.start()
    waiter.says('cannot list resource "jobs" in API group "batch"', "--print-rbac")
    waiter.grant()
    waiter.finishes()


def test_a_kind_may_be_installed_later(waiter, cluster):
    group = f"{waiter.namespace}.example.com"
    header = {"apiVersion": f"{group}/v1", "kind": "Widget"}
    waiter.needs(CUSTOM_RESOURCE=[header | {"name": "w", "conditions": [{"type": "Ready"}]}])
    waiter.grant()
    waiter.start()
    waiter.says(f"the cluster has no kind Widget in {group}/v1")
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd(group, "v1"))
    waiter.says("w: it does not exist")
    waiter.add(f"/apis/{group}/v1", "widgets", "w", status=READY, **header)
    waiter.finishes()


def test_the_api_server_is_away_at_first_and_restarts_later(waiter, cluster):
    waiter.needs(SERVICE="db")
    waiter.grant()
    cluster.stop_apiserver()
    waiter.start()
    waiter.says("Cannot connect")
    cluster.start_apiserver()
    waiter.says("it has no endpoints")
    cluster.stop_apiserver()
    waiter.says("failed and will be retried")
    cluster.start_apiserver()
    waiter.serve("db")
    waiter.finishes()


def test_it_watches_and_does_not_poll_and_recovers_missed_events(waiter, proxy):
    waiter.needs(SERVICE="db")
    waiter.grant()
    waiter.env["KUBECONFIG"] = str(proxy.kubeconfig_for(waiter.token, "app"))
    waiter.start()
    until(proxy.open_watches, "it watches")
    lists = len(proxy.seen(watch=False))
    holds(lambda: len(proxy.seen(watch=False)) == lists, "it asks nothing more", 1)
    proxy.stall_watches()
    waiter.serve("db")
    proxy.expire_watches()
    waiter.finishes()


@pytest.mark.parametrize(
    ("trust", "complaint"),
    [({"insecure-skip-tls-verify": True}, "without verifying its TLS certificate"), ({}, "certificate verify failed")],
)
def test_tls_is_always_verified(waiter, cluster, tmp_path, trust, complaint):
    waiter.serve("db")
    config = json.loads(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": cluster.url, **trust}
    (tmp_path / "config").write_text(json.dumps(config))
    done = cli("wait", "--service=db", "--timeout=3s", env=waiter.env | {"KUBECONFIG": str(tmp_path / "config")})
    assert (done.returncode, done.stdout) == (1, "")
    assert complaint in done.stderr


def test_the_namespace_is_the_kubeconfigs_and_no_other_client_is_loaded(waiter, cluster, tmp_path):
    waiter.serve("db")
    config = json.loads(cluster.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = waiter.namespace
    (tmp_path / "config").write_text(json.dumps(config))
    done = cli("wait", "--service=db", env={"KUBECONFIG": str(tmp_path / "config"), "PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "aiohttp" in imported and not imported & {"kubernetes", "pydantic", "requests", "urllib3"}


async def test_in_a_pod_it_uses_the_mounted_account_and_follows_its_token(waiter, cluster, tmp_path, monkeypatch):
    for name, text in {"namespace": "apps\n", "token": "expired"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "ca.crt").symlink_to(cluster.ca)
    monkeypatch.setattr("addon_operator.kube.kubeconfig.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    async with verified_api() as api:
        assert api.default_namespace == "apps"
        with pytest.raises(ApiError, match="Unauthorized"):
            await api.request("GET", "/api")
        (tmp_path / "token").write_text(waiter.token)
        async with asyncio.timeout(30):
            assert (await retry_forever(lambda: api.request("GET", "/api")))["versions"] == ["v1"]
