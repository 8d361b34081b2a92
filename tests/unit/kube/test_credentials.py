"""Credentials for which the kubernetes library needs the modules whose import we put off."""

import base64
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

# A fresh process, in which nothing has imported those modules yet.
ASK = """
import asyncio, sys
from addon_operator.kube.api import Connection, connect

async def ask():
    async with connect(Connection(sys.argv[1])) as api:
        print((await api.request("GET", "/whoami"))["authorization"])

asyncio.run(ask())
"""


class Issuer(BaseHTTPRequestHandler):
    """An OIDC provider, which also tells a client what it sent."""

    def do_GET(self):
        url = f"http://127.0.0.1:{self.server.server_port}/token"
        self.answer({"token_endpoint": url, "authorization": self.headers["Authorization"]})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer({"access_token": "a", "id_token": jwt(2**32), "refresh_token": "next"})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def jwt(expires):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode().rstrip("=")
    return f"head.{claims}.signature"


@pytest.fixture
def issuer():
    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def authorization(user, server, folder):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": user}],
    }
    (folder / "config").write_text(json.dumps(config))
    env = {"PATH": os.environ["PATH"], "OAUTHLIB_INSECURE_TRANSPORT": "1"}
    done = subprocess.run([sys.executable, "-c", ASK, folder / "config"], env=env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_an_expired_oidc_token_is_refreshed(issuer, tmp_path):
    client = {"client-id": "id", "client-secret": "secret", "refresh-token": "first", "idp-issuer-url": issuer}
    user = {"auth-provider": {"name": "oidc", "config": client | {"id-token": jwt(1)}}}
    assert authorization(user, issuer, tmp_path) == f"Bearer {jwt(2**32)}"


def test_a_name_and_a_password(issuer, tmp_path):
    assert authorization({"username": "me", "password": "pw"}, issuer, tmp_path) == "Basic bWU6cHc="


def test_an_exec_plugin(issuer, tmp_path):
    version = "client.authentication.k8s.io/v1"
    said = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "made"}})
    user = {"exec": {"apiVersion": version, "command": "echo", "args": [said]}}
    assert authorization(user, issuer, tmp_path) == "Bearer made"
