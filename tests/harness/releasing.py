"""Charts and checks that the tests of modules' releases, configuration and webhooks share."""

from contextlib import contextmanager

import yaml

from addon_operator.install.manifests import CRD_FILES
from tests.harness import free_port, until
from tests.harness.observing import statuses

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
MODULE_CONFIG_CRD = f"{CRDS}/moduleconfigs.addon-operator.io"


def deployment(name, image):
    return f"""\
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}}}
spec:
  replicas: 1
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      containers: [{{name: main, image: "{image}", resources: {{limits: {{cpu: 1000m}}}}}}]
"""


def module(tree, folder, definition, **options):
    path = tree.module(folder, **options)
    tree.write(path / "module.yaml", definition)
    return path


def reaches(op, name, phase, saying=""):
    """Returns the module's status."""
    __tracebackhide__ = True

    def check():
        status = statuses(op).get(name)
        return status and status["phase"] == phase and saying in status["message"] and status

    try:
        return until(check, f"{name} is {phase}, saying {saying!r}")
    except AssertionError as error:
        raise AssertionError(f"{error}; it is {statuses(op).get(name)}") from None


def established(cluster, crd):
    cluster.create(CRDS, crd)
    version = f"/apis/{crd['spec']['group']}/{crd['spec']['versions'][0]['name']}"
    until(lambda: cluster.get(f"{version}/{crd['spec']['names']['plural']}"), "the CRD is served")


def install_module_configs(cluster):
    established(cluster, yaml.safe_load(CRD_FILES[0].read_text()))


def remove_module_configs(cluster):
    cluster.request("DELETE", MODULE_CONFIG_CRD)
    until(lambda: cluster.get(MODULE_CONFIG_CRD) is None, "the ModuleConfig CRD is gone")


def registration(op, type="validating"):
    return f"/apis/admissionregistration.k8s.io/v1/{type}webhookconfigurations/addon-operator-{op.namespace}"


@contextmanager
def serving_webhooks(op):
    """Turns the server on for each start, and leaves no registration behind for other tests to run into."""
    port = free_port()
    op.env |= {
        "ADDON_OPERATOR_ADMISSION_SERVER_ENABLED": "true",
        "ADDON_OPERATOR_ADMISSION_SERVER_LISTEN_PORT": str(port),
        "ADDON_OPERATOR_ADMISSION_SERVER_URL": f"https://127.0.0.1:{port}",
    }
    try:
        yield port
    finally:
        op.kill()
        for type in ("validating", "mutating"):
            op.cluster.request("DELETE", registration(op, type))
