"""The image, with no modules of its own, follows a git repository from `install --source` to an upgrade."""

import json
import shlex

import pytest

from tests.cluster.namespace import IMAGE, Namespace, eventually, run

# Plain git:// works only on loopback, so the server runs in the operator's pod.
URL = "git://127.0.0.1/platform"
SERVE = "git init -q -b main /srv/platform && exec git daemon --listen=127.0.0.1 --export-all --base-path=/srv"
POD = {
    "containers": [
        {"name": "addon-operator", "volumeMounts": [{"name": "none", "mountPath": "/modules"}]},
        {
            "name": "git",
            "image": IMAGE,
            "command": ["sh", "-c", SERVE],
            "volumeMounts": [{"name": "git", "mountPath": "/srv"}],
        },
    ],
    "volumes": [{"name": "git", "emptyDir": {}}, {"name": "none", "emptyDir": {}}],
}
TEMPLATE = "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {version: '{{ .Values.app.version }}'}}"


@pytest.fixture
def namespace():
    with Namespace("addon-operator-source") as namespace:
        yield namespace
        namespace.describe()


def commit(namespace, version):
    files = {
        "values.yaml": f"{{appEnabled: true, app: {{version: {version}}}}}",
        "Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}",
        "templates/app.yaml": TEMPLATE,
    }
    script = ["mkdir -p /srv/platform/modules/010-app/templates", "cd /srv/platform/modules/010-app"]
    script += [f"echo {shlex.quote(text)} >{name}" for name, text in files.items()]
    script += ["git add .", "git -c user.name=Test -c user.email=test@git.example commit -qm Change"]
    namespace.kubectl("exec", "deployment/addon-operator", "-c", "git", "--", "sh", "-c", " && ".join(script))


def test_from_install_to_an_upgrade(namespace):
    def ask(*args, stdin=None):
        return run("addon-operator", *args, "--namespace", namespace.name, stdin=stdin)

    def version():
        return namespace.attempt("get", "configmap/app", "-o", "jsonpath={.data.version}").stdout

    ask("install", "--image", IMAGE, "--source", URL)
    namespace.kubectl("patch", "deployment/addon-operator", "-p", json.dumps({"spec": {"template": {"spec": POD}}}))
    namespace.kubectl("rollout", "status", "deployment/addon-operator", "--timeout=3m")
    commit(namespace, 1)
    namespace.wait("modulesource/default", "condition=Ready")
    eventually(lambda: version() == "1", "the module is installed")

    commit(namespace, 2)
    ask("source", "sync", "default")
    eventually(lambda: version() == "2", "it is upgraded")

    namespace.kubectl("patch", "modulesource/default", "--type=merge", "-p", '{"spec": {"approval": "Manual"}}')
    ask("source", "sync", "default")
    commit(namespace, 3)
    assert "app.version changed" in ask("source", "approve", "default", stdin="y\n")
    eventually(lambda: version() == "3", "the approved revision is live")
