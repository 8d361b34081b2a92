"""The fault proxy does what the tests that rely on it assume."""

import json

import pytest
import requests

from tests.harness import until


@pytest.fixture
def call(cluster, proxy):
    def send(method, path, timeout=10, **options):
        headers = {"Authorization": f"Bearer {cluster.token}"}
        return requests.request(
            method, proxy.url + path, headers=headers, verify=cluster.ca, timeout=timeout, **options
        )

    return send


def test_helm_installs_through_it(op, tree, cluster, proxy):
    chart = tree.module("010-app")
    cluster.tool("helm", "install", "app", chart, "-n", op.namespace, "--kubeconfig", proxy.kubeconfig)
    assert op.deployed("app")
    assert op.helm_values("app") == {"app": {}}
    assert proxy.seen(method="POST", path="/secrets")[0].status == 201


def test_it_lends_no_credentials(cluster, proxy):
    assert requests.get(f"{proxy.url}/version", verify=cluster.ca, timeout=10).status_code == 401


def test_rules_apply_in_order_and_run_out(proxy, call):
    proxy.fail(429, retry_after=3, path="^/version", times=1)
    proxy.garble(path="^/version", times=1)
    stalling = proxy.stall(path="^/version")
    assert call("GET", "/api").ok
    assert call("GET", "/version").headers["Retry-After"] == "3"
    assert call("GET", "/version").text.startswith("<html>")
    with pytest.raises(requests.Timeout):
        call("GET", "/version", timeout=0.3)
    proxy.clear(stalling)
    assert call("GET", "/version").ok
    assert [request.status for request in proxy.seen(path="^/version")] == [429, 502, None, 200]


@pytest.mark.parametrize("delivered", [False, True])
def test_dropped_write(op, proxy, call, delivered):
    proxy.drop(delivered, method="POST")
    with pytest.raises(requests.ConnectionError):
        call("POST", op.configmaps, json={"metadata": {"name": "m"}})
    assert bool(op.configmap("m")) == delivered


def test_a_stalled_watch_misses_events_and_can_then_expire(op, proxy, call):
    events = map(json.loads, call("GET", f"{op.configmaps}?watch=1", stream=True).iter_lines(chunk_size=None))
    assert next(events)["type"] == "ADDED"
    assert proxy.stall_watches("/configmaps") == 1
    op.put("missed")
    assert proxy.expire_watches("/configmaps") == 1
    assert [(event["type"], event["object"]["code"]) for event in events] == [("ERROR", 410)]
    until(lambda: not proxy.open_watches(), "the watch is closed")
    proxy.expire(times=1)
    assert call("GET", f"{op.configmaps}?watch=1").json()["object"]["code"] == 410
