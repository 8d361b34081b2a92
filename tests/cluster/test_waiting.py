"""`release.wait` and `release.rollback`, with a Deployment whose pods run."""

import json

from tests.cluster.namespace import IMAGE, eventually, run


def configure(operator, script):
    data = {"webEnabled": "true", "web": json.dumps({"image": IMAGE, "script": script})}
    operator.kubectl("patch", "configmap/addon-operator", "-p", json.dumps({"data": data}))


def status(operator):
    return operator.get("moduleconfig/web")["status"]


def test_a_module_is_ready_with_its_pod_and_an_upgrade_that_crashes_is_rolled_back(operator):
    configure(operator, "sleep infinity")
    [pod] = eventually(lambda: operator.pods("app=web"), "a pod runs")
    eventually(lambda: "0 of 1 ready" in status(operator).get("message", ""), "the module says why it waits")
    assert status(operator)["phase"] != "Ready"
    operator.kubectl("exec", pod, "--", "touch", "/tmp/ready")
    operator.wait("moduleconfig/web", "condition=Ready")

    configure(operator, "exit 1")
    operator.wait("moduleconfig/web", "jsonpath={.status.phase}=Failed")
    message = status(operator)["message"]
    # The first pod has old warnings from its probe, but it is healthy.
    assert "BackOff" in message and pod not in message
    history = json.loads(run("helm", "history", "web", "-n", operator.name, "-o", "json"))
    assert (history[-1]["status"], history[-1]["description"]) == ("deployed", "Rollback to 1")
    operator.kubectl("rollout", "status", "deployment/web", "--timeout=3m")
    assert operator.pods("app=web") == {pod}
