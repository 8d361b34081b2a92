"""With two replicas, another pod takes the leader's work and its webhooks."""

from tests.cluster.namespace import OPERATOR, eventually
from tests.cluster.widgets import admitted_by


def holder(operator):
    return operator.get("lease/addon-operator-leader-election")["spec"]["holderIdentity"].split(".")[0]


def assert_leads(operator, pod):
    assert holder(operator) == pod
    assert operator.pods("addon-operator.io/leader=true") == {pod}
    # Only an operator at work makes it again.
    operator.kubectl("delete", "moduleconfig/widgets")
    operator.wait("moduleconfig/widgets", "create")
    operator.wait("moduleconfig/widgets", "condition=Ready")


def test_a_rolling_update(operator):
    old = operator.pods(OPERATOR)
    operator.kubectl("set", "env", "deployment/addon-operator", "LOG_LEVEL=info")
    operator.kubectl("rollout", "status", "deployment/addon-operator", "--timeout=3m")
    new = operator.pods(OPERATOR)
    assert len(new) == 2 and not new & old
    eventually(lambda: admitted_by(operator) in new, "a new pod answers webhooks")
    assert_leads(operator, admitted_by(operator))


def test_a_killed_leader(operator):
    leader = admitted_by(operator)
    [standby] = operator.pods(OPERATOR) - {leader}
    told = operator.attempt("exec", standby, "--", "addon-operator", "status")
    assert leader in told.stdout + told.stderr
    # Stopped first, so that it cannot give up the Lease when its pod is deleted. It is tini's only child.
    operator.kubectl("exec", leader, "--", "bash", "-c", "kill -STOP $(cat /proc/1/task/1/children)")
    operator.kubectl("delete", "pod", leader, "--grace-period=1")
    assert holder(operator) == leader
    assert_leads(operator, eventually(lambda: admitted_by(operator), "another pod answers webhooks"))
