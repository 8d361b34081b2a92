"""When a workload is ready."""

import pytest

from addon_operator.kube.health import NotReady, why_not_ready


@pytest.mark.parametrize(
    ("kind", "spec", "status", "why"),
    [
        ("Deployment", {"replicas": 0}, {}, None),
        ("Deployment", {"replicas": 2}, {"replicas": 2, "updatedReplicas": 1}, "1 of 2 pods are updated"),
        ("Deployment", {}, {"replicas": 2, "updatedReplicas": 1}, "1 old pods are still there"),
        ("StatefulSet", {"updateStrategy": {"type": "OnDelete"}}, {"readyReplicas": 1}, None),
        ("DaemonSet", {}, {"desiredNumberScheduled": 1, "updatedNumberScheduled": 1}, "0 of 1 pods are ready"),
        ("Job", {}, {"conditions": [{"type": "Complete", "status": "True"}]}, None),
        ("Pod", {}, {"phase": "Pending"}, "it is Pending"),
    ],
)
def test_why_a_workload_is_not_ready(kind, spec, status, why):
    assert why_not_ready({"kind": kind, "metadata": {}, "spec": spec, "status": status}) == why


def test_a_failed_job_is_not_waited_for():
    status = {"conditions": [{"type": "Failed", "status": "True", "message": "too often"}]}
    with pytest.raises(NotReady, match="Job a failed: too often"):
        why_not_ready({"kind": "Job", "metadata": {"name": "a"}, "status": status})
