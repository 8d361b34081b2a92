"""A chart's dependencies across restarts of the operator."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

TEMPLATE = 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: sub}\ndata: {version: "{{ .Chart.Version }}"}\n'


@pytest.fixture
def repository(tree):
    handler = partial(SimpleHTTPRequestHandler, directory=tree.root / "repository")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_range_moves_when_it_is_raised_and_not_at_a_restart(op, tree, cluster, repository):
    def publish(version):
        tree.write("sub/Chart.yaml", {"apiVersion": "v2", "name": "sub", "version": version})
        tree.write("sub/templates/main.yaml", TEMPLATE)
        cluster.tool("helm", "package", tree.root / "sub", "-d", tree.root / "repository")
        cluster.tool("helm", "repo", "index", tree.root / "repository")

    def version_in_a_new_pod(wanted, pod):
        listed = [{"name": "sub", "alias": "app", "version": wanted, "repository": repository}]
        tree.write(path / "Chart.yaml", {"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": listed})
        op.start(f"--tmp-dir={tree.root / pod}")
        assert op.phases() == {"app": "Ready"}
        op.stop()
        return cluster.get(f"/api/v1/namespaces/{op.namespace}/configmaps/sub")["data"]["version"]

    path = tree.module("010-app")
    publish("1.0.0")
    assert version_in_a_new_pod("^1.0.0", "first") == "1.0.0"
    publish("1.1.0")
    assert version_in_a_new_pod("^1.0.0", "second") == "1.0.0"
    assert version_in_a_new_pod("^1.1.0", "third") == "1.1.0"
