"""Tests that need running pods. Only `make test-cluster` runs them, on the cluster of KUBECONFIG."""

import os
from pathlib import Path

import pytest
import yaml

from tests.cluster.namespace import IMAGE, Namespace, attempt, eventually, run
from tests.cluster.widgets import admitted_by

MODULES = Path(__file__).with_name("modules")
CRDS = ("crd/moduleconfigs.addon-operator.io", "crd/modulesources.addon-operator.io", "crd/widgets.example.com")


@pytest.fixture(scope="session", autouse=True)
def disposable_cluster(tools):
    """The tests grant cluster-admin and delete what they made, so they take only a cluster that is meant for them."""
    files = [Path(file).resolve() for file in os.environ.get("KUBECONFIG", "").split(os.pathsep) if file]
    if len(files) != 1 or not files[0].is_file() or files[0] == Path("~/.kube/config").expanduser().resolve():
        pytest.exit("set KUBECONFIG to one file, other than ~/.kube/config, that names a cluster for tests", 2)
    # These would lead `install` or helm elsewhere than kubectl.
    if others := [name for name in os.environ if name.startswith(("KUBE_CON", "HELM_KUBE", "ADDON_OPERATOR_"))]:
        pytest.exit(f"unset {', '.join(others)}: only KUBECONFIG says where the tests go", 2)
    found = attempt("kubectl", "get", "namespace/addon-operator", *CRDS, "--ignore-not-found", "-o", "name")
    if found.returncode:
        pytest.exit(f"the cluster of {files[0]} cannot be read: {found.stderr}", 2)
    if found.stdout:
        pytest.exit(f"the cluster of {files[0]} is in use, as it has {', '.join(found.stdout.split())}", 2)
    yield
    run("kubectl", "delete", *CRDS, "--ignore-not-found")


@pytest.fixture(scope="session")
def two_replicas(disposable_cluster):
    """The printed manifests, with this directory's modules mounted over those of the image."""
    with Namespace("addon-operator-test") as namespace:
        flags = ["--namespace", namespace.name, "--image", IMAGE, "--replicas=2"]
        *objects, deployment = yaml.safe_load_all(run("addon-operator", "install", "--dry-run", *flags))
        paths = [str(file.relative_to(MODULES)) for file in MODULES.rglob("*") if file.suffix in (".py", ".yaml")]
        items = [{"key": path.replace("/", "."), "path": path} for path in paths]
        data = {item["key"]: (MODULES / item["path"]).read_text() for item in items}
        files = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "modules"}, "data": data}
        pod = deployment["spec"]["template"]["spec"]
        pod["volumes"].append(
            {"name": "modules", "configMap": {"name": "modules", "items": items, "defaultMode": 0o755}}
        )
        pod["containers"][0]["volumeMounts"].append({"name": "modules", "mountPath": "/modules"})
        apply = ["apply", "--server-side", "--field-manager=addon-operator-install", "-f", "-"]
        namespace.kubectl(*apply, stdin=yaml.safe_dump_all([*objects, files, deployment]))
        yield namespace


@pytest.fixture
def operator(two_replicas):
    """The namespace of an operator with two replicas, whose webhooks answer."""
    try:
        two_replicas.kubectl("rollout", "status", "deployment/addon-operator", "--timeout=3m")
        eventually(lambda: admitted_by(two_replicas), "a webhook answers")
        yield two_replicas
    finally:
        two_replicas.describe()
