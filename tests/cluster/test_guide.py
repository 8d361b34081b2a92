"""The commands of docs/deploying.md for an image of one's own, with the bundled modules."""

import re
import shlex
from pathlib import Path

import pytest

from tests.cluster.namespace import IMAGE, Namespace, run

GUIDE = Path(__file__).parents[2] / "docs/deploying.md"
BUNDLED = ("priority-classes", "internal-ca", "namespace-defaults", "secret-copier", "status-proxy")


@pytest.fixture
def namespace():
    with Namespace("addon-operator") as namespace:
        yield namespace
        namespace.describe()


def test_from_install_to_ready(namespace):
    commands = re.search(r"## Modules in your own image.*?```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    for line in commands.replace("registry.example/addons:1", IMAGE).replace("my-module", "status-proxy").splitlines():
        if not line.startswith("docker "):
            run(*shlex.split(line))
    for module in BUNDLED:
        namespace.wait(f"moduleconfig/{module}", "condition=Ready")
    proxy = namespace.get("deployment/status-proxy")["spec"]["template"]["spec"]
    assert {container["image"] for container in proxy["initContainers"]} == {IMAGE}
    namespace.kubectl("rollout", "status", "deployment/status-proxy", "--timeout=3m")
