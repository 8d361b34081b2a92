"""A kubeconfig means what it means to kubectl, and the operator, helm and hooks share one connection."""

import asyncio
import json
import os
import select
import socket
import subprocess
from datetime import UTC, datetime
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

import pytest

from addon_operator.kube.api import ApiError, connect
from addon_operator.kube.kubeconfig import Connection, Kubeconfig, kubeconfig_variable
from addon_operator.kube.transport import retry_forever
from tests.harness import Proxy, cli, free_port, until

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PLUGIN_API = "client.authentication.k8s.io/v1"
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


async def whoami(api):
    return (await api.single_attempt(20).request("POST", REVIEWS, {}))["status"]["userInfo"]


async def same_user(file):
    """Whom the server takes us for, which must be whom it takes kubectl for."""
    theirs = json.loads(kubectl(["kubectl", "auth", "whoami", "--output=json"], KUBECONFIG=file))
    async with connect(Connection(file)) as api:
        ours = await whoami(api)
    assert ours == theirs["status"]["userInfo"]
    return ours


def plugin(tree, **status):
    """A user whose plugin answers with the file `answer`, and fails without it."""
    answer(tree, **status)
    tree.write("plugin", f"#!/bin/sh\necho >>{tree.root}/asked\ncat {tree.root}/answer", executable=True)
    return {"exec": {"apiVersion": PLUGIN_API, "command": "./plugin", "interactiveMode": "Never"}}


def answer(tree, **status):
    tree.write("answer", json.dumps({"apiVersion": PLUGIN_API, "kind": "ExecCredential", "status": status}))


class Tunnel(BaseRequestHandler):
    """A SOCKS5 or HTTP proxy that leads to the API server, whatever it is asked for."""

    def handle(self):
        near = self.request
        self.server.greetings.append(greeting := near.recv(4096))
        if greeting.startswith(b"\x05"):
            near.sendall(b"\x05\x00")
            near.recv(4096)
            near.sendall(b"\x05\x00\x00\x01" + bytes(6))
        else:
            near.sendall(self.server.reply)
        with socket.create_connection(("127.0.0.1", self.server.target)) as far:
            while (ready := select.select([near, far], [], [], 20)[0]) and (data := ready[0].recv(65536)):
                (far if ready[0] is near else near).sendall(data)


@pytest.fixture
def tunnel(cluster):
    with ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.target, server.greetings = True, cluster.port, []
        server.address, server.reply = f"127.0.0.1:{server.server_address[1]}", b"HTTP/1.1 200 OK\r\n\r\n"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def issue(tree, name, issuer, extensions):
    """NAME.crt and NAME.key, signed by `issuer` or else by itself."""
    signer = ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"] if issuer else []
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-addext", extensions, *signer]
    subprocess.run([*command, "-out", f"{name}.crt"], cwd=tree.root, check=True, capture_output=True)
    return tree.root / f"{name}.crt"


async def test_impersonation(cluster, tree):
    user = {"as": "me", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"example.com/team": ["x", "y"]}}
    seen = await same_user(kubeconfig(cluster, tree, user=user | {"token": cluster.token}))
    assert (seen["username"], seen["uid"], seen["groups"][:2]) == ("me", "7", ["a", "b"])
    assert seen["extra"] == {"example.com/team": ["x", "y"]}


async def test_a_token_file_beside_the_kubeconfig_beats_a_token(cluster, tree):
    tree.write("token", f"{cluster.token}\n")
    file = kubeconfig(cluster, tree, user={"tokenFile": "token", "token": "stale"})
    assert (await same_user(file))["username"] == "admin"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_proxy_url_with_another_name_for_tls(cluster, tree, tunnel, scheme):
    way = {"proxy-url": f"{scheme}://{tunnel.address}", "tls-server-name": "127.0.0.1"}
    file = kubeconfig(cluster, tree, server=f"https://localhost:{free_port()}", **way)
    assert (await same_user(file))["username"] == "admin"
    assert {greeting.startswith(b"CONNECT") for greeting in tunnel.greetings} == {scheme == "http"}
    assert cluster.token.encode() not in b"".join(tunnel.greetings)


@pytest.mark.parametrize("exempt", ["", "0.0.0.0/8"])
async def test_the_proxy_variables(cluster, tree, tunnel, monkeypatch, exempt):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("HTTPS_PROXY", tunnel.address)
    monkeypatch.setenv("NO_PROXY", exempt)
    # This machine, under an address to which the variables apply.
    file = kubeconfig(cluster, tree, server=f"https://0.0.0.0:{cluster.port}", **{"tls-server-name": "127.0.0.1"})
    assert (await same_user(file))["username"] == "admin"
    assert len(tunnel.greetings) == 0 if exempt else len(tunnel.greetings) >= 2


@pytest.mark.parametrize(("scheme", "said"), [("http", "proxy answered 407"), ("socks5", "through the SOCKS proxy")])
async def test_a_proxy_that_fails_is_named_without_its_password(cluster, tree, tunnel, scheme, said):
    tunnel.reply = b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n"
    address = tunnel.address if scheme == "http" else f"127.0.0.1:{free_port()}"
    async with connect(Connection(kubeconfig(cluster, tree, **{"proxy-url": f"{scheme}://me:hush@{address}"}))) as api:
        with pytest.raises(ApiError, match=said) as caught:
            await whoami(api)
    assert caught.value.is_transient and not caught.value.is_in_doubt and "hush" not in str(caught.value)


async def test_a_ca_that_is_an_intermediate(cluster, tree):
    issue(tree, "root", None, "keyUsage=keyCertSign")
    middle = issue(tree, "middle", "root", "keyUsage=keyCertSign")
    with Proxy(
        cluster, (issue(tree, "server", "middle", "subjectAltName=IP:127.0.0.1"), tree.root / "server.key")
    ) as proxy:
        file = kubeconfig(cluster, tree, server=proxy.url, **{"certificate-authority": str(middle)})
        assert (await same_user(file))["username"] == "admin"


async def test_a_plugin_is_asked_once_until_its_token_expires(cluster, tree):
    file = kubeconfig(cluster, tree, user=plugin(tree, token=cluster.token))
    assert (await same_user(file))["username"] == "admin"
    for expiry, times in (("2999-01-01T00:00:00Z", 1), (datetime.now(UTC).isoformat(), 3)):
        answer(tree, token=cluster.token, expirationTimestamp=expiry)
        asked = tree.write("asked", "")
        async with connect(Connection(file)) as api:
            assert await whoami(api) == await whoami(api)
        assert len(asked.read_text()) == times


def test_a_plugin_that_fails_is_asked_again_and_no_request_goes_without_it(op, tree, cluster, proxy):
    tree.module("010-app")
    file = kubeconfig(cluster, tree, user=plugin(tree, token=cluster.token), server=proxy.url)
    op.start(KUBECONFIG=file)
    (tree.root / "answer").unlink()
    asked = tree.write("asked", "")
    assert kubectl(WHOAMI, KUBECONFIG=file) == ""
    asked.write_text("")
    proxy.fail(401, agent="addon-operator")
    op.configure(app={"x": 1})
    until(lambda: len(asked.read_text()) >= 3, "the plugin is asked again and again")
    proxy.clear()
    answer(tree, token=cluster.token)
    op.becomes("app", "app.x", 1)
    assert {request.token for request in proxy.seen()} == {cluster.token}


async def test_renewed_credentials_are_followed_but_a_switch_of_context_is_not(cluster, tree):
    file, other = kubeconfig(cluster, tree, user={"token": "old"}), kubeconfig(cluster, tree, "other", {"token": "no"})
    async with connect(Connection(f"{file}:{other}")) as api, asyncio.timeout(30):
        kubeconfig(cluster, tree)
        kubectl(["kubectl", "config", "use-context", "other"], KUBECONFIG=f"{file}:{other}")
        with kubeconfig_variable(api.credentials.kubeconfig, tree.root) as env:
            assert kubectl(WHOAMI, **env) == "admin"
        assert (await retry_forever(lambda: whoami(api)))["username"] == "admin"


async def test_a_request_that_times_out_takes_the_idle_connections_with_it(cluster, tree, tunnel, proxy):
    tunnel.target = proxy.port
    way = {"proxy-url": f"http://{tunnel.address}"}
    async with connect(Connection(kubeconfig(cluster, tree, server=proxy.url, **way))) as api:
        await asyncio.gather(whoami(api), whoami(api))
        proxy.stall(path="/version")
        with pytest.raises(ApiError, match="no answer"):
            await api.single_attempt(0.1).request("GET", "/version")
        assert len(tunnel.greetings) == 2
        await whoami(api)
        assert len(tunnel.greetings) == 3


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
