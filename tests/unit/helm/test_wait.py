"""When a workload is ready, and what is said while it is not."""

import pytest

from addon_operator.helm.release.wait import NotReady, clues, why_not_ready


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


def test_only_unready_pods_and_warnings_of_this_rollout_are_clues():
    def thing(kind, name, ready=False, **metadata):
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        return {"kind": kind, "metadata": {"name": name, "uid": name} | metadata, "status": status}

    def warning(kind, name, minute):
        about, at = {"kind": kind, "name": name, "uid": name}, f"2030-01-01T00:{minute:02}:00Z"
        return {"metadata": {"creationTimestamp": at}, "involvedObject": about, "reason": "At", "message": minute}

    pods = [thing("Pod", "healthy", True), thing("Pod", "ill"), thing("Pod", "leaving", deletionTimestamp="now")]
    warnings = [warning("Pod", name, 11) for name in ("healthy", "leaving", "gone")]
    warnings += [warning("Pod", "ill", 1), warning("ReplicaSet", "set", 2), warning("ReplicaSet", "set", 10)]
    found = clues([thing("ReplicaSet", "set"), *pods], warnings, "2030-01-01T00:10:00Z")
    assert found == ["ReplicaSet set: At: 10", "Pod ill: At: 1"]
