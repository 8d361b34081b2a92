"""A kubeconfig means what it means to kubectl, and the operator, helm and hooks share one connection."""

import json
import os
import subprocess

from addon_operator.kube.kubeconfig import Connection, Kubeconfig, kubeconfig_variable
from tests.harness import cli

WHOAMI = ["kubectl", "auth", "whoami", "--request-timeout=20s", "--output=jsonpath={.status.userInfo.username}"]


def kubeconfig(cluster, tree, name="config", user=None, **fields):
    """A file whose cluster, user and current context all have its name."""
    server = {"server": cluster.url, "certificate-authority": str(cluster.ca)} | fields
    content = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": name, "user": user or {"token": cluster.token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
    return str(tree.write(name, json.dumps(content)))


def kubectl(command, **env):
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    print(done.stderr)
    return done.stdout


def test_the_first_file_wins_and_empty_ones_are_skipped(cluster, tree):
    good, bad = kubeconfig(cluster, tree, "good"), kubeconfig(cluster, tree, "bad", user={"token": "wrong"})
    files = f"{tree.write('empty', '')}:{tree.root}/absent:{good}:{bad}"
    wanted = json.dumps([{"apiVersion": "v1", "kind": "Namespace", "name": "default"}])
    assert kubectl(WHOAMI, KUBECONFIG=files) == "admin"
    assert cli("wait", "--custom-resource", wanted, "--timeout=10s", env={"KUBECONFIG": files}).returncode == 0


def test_hooks_scripts_and_helm_follow_the_flags(op, tree, cluster):
    said = tree.root / "said"
    ask = f"""{" ".join(WHOAMI)} --kubeconfig "$KUBECONFIG" >>{said}; echo >>{said}"""
    app = tree.module("010-app")
    tree.write(app / "enabled", f"#!/bin/sh\n{ask}\necho true >$MODULE_ENABLED_RESULT", executable=True)
    tree.hook(app, "h", f"{ask}; kubectl config use-context bad", onStartup=1)
    good = kubeconfig(cluster, tree, "good", server="https://127.0.0.1:1")
    bad = kubeconfig(cluster, tree, "bad", user={"token": "wrong"})
    op.start("--kube-context=good", f"--kube-server={cluster.url}", KUBECONFIG=f"{bad}:{good}")
    assert op.deployed("app")
    lines = said.read_text().splitlines()
    assert len(lines) >= 2 and set(lines) == {"admin"}


def test_in_a_pod_kubectl_gets_the_account_its_namespace_and_each_new_token(cluster, tree, monkeypatch):
    namespace = cluster.namespace()
    tree.write("namespace", namespace)
    tree.write("token", "expired")
    (tree.root / "ca.crt").symlink_to(cluster.ca)
    monkeypatch.setattr("addon_operator.kube.kubeconfig.SERVICE_ACCOUNT", tree.root)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    (tree.root / "scratch").mkdir()
    with kubeconfig_variable(Kubeconfig(Connection()), tree.root / "scratch") as env:
        tree.write("token", cluster.account_token(namespace, "op"))
        assert kubectl(WHOAMI, **env) == f"system:serviceaccount:{namespace}:op"
        assert kubectl(["kubectl", "config", "view", "--minify", "-o=jsonpath={..namespace}"], **env) == namespace
        assert os.stat(env["KUBECONFIG"]).st_mode & 0o077 == 0
    assert not list((tree.root / "scratch").iterdir())
