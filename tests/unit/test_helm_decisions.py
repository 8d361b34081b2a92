"""What the helm package decides with no cluster: the next step, drift, ignored files, CRDs and readiness."""

import copy

import jsonpatch
import pytest

from addon_operator.errors import InvalidInput
from addon_operator.helm.chart.crd_files import read_crds
from addon_operator.helm.chart.files import read_module_chart
from addon_operator.helm.chart.ignore import Ignore
from addon_operator.helm.drift import differences
from addon_operator.helm.program import concurrency
from addon_operator.helm.release import records
from addon_operator.helm.release.decision import Need, is_paused, need, rollback_target, unfinished_revisions
from addon_operator.helm.release.wait import NotReady, clues, why_not_ready
from addon_operator.helm.render import manifests
from addon_operator.helm.render.inputs import Inputs, ReleaseKey
from addon_operator.modules.catalog import discover
from addon_operator.settings import Settings
from tests.harness import crd


def record(status, revision=1, **notes):
    labels = {getattr(records, name.upper()): text for name, text in notes.items()}
    labels = {"status": status, "version": str(revision), records.REVISION: str(revision)} | labels
    return records.Record("ns", "record", "uid", labels)


@pytest.mark.parametrize(
    ("latest", "flags", "expected"),
    [
        (None, {}, Need.INSTALL),
        (record("deployed", digest="d"), {}, Need.NOTHING),
        (record("deployed", digest="d"), {"calls_lookup": True}, Need.COMPARE),
        (record("deployed", digest="d"), {"forced": True}, Need.UPGRADE),
        (record("deployed", digest="other"), {}, Need.COMPARE),
        (record("deployed", rejected="d"), {}, Need.STAY_ROLLED_BACK),
        (record("deployed", rejected="d"), {"forced": True}, Need.UPGRADE),
        (record("failed", digest="d"), {}, Need.RECOVER),
        (record("pending-upgrade", digest="d"), {"forced": True}, Need.RECOVER),
    ],
)
def test_need(latest, flags, expected):
    assert need(latest, "d", **{"calls_lookup": False, "forced": False} | flags) is expected


def test_a_digest_that_helm_copied_to_a_later_revision_does_not_count():
    copied = records.Record("ns", "record", "uid", {**record("deployed", digest="d").labels, "version": "2"})
    assert need(copied, "d", calls_lookup=False, forced=False) is Need.COMPARE


def test_maintenance_pauses_only_a_release_that_is_marked():
    marked = record("deployed")
    assert not is_paused(marked, True)
    marked.labels[manifests.MAINTENANCE] = "true"
    assert (is_paused(marked, True), is_paused(marked, False), is_paused(None, True)) == (True, False, False)


def test_wrecks_and_the_rollback_target():
    history = [record("superseded"), record("deployed", 2, unproven="true"), record("failed", 3), record("failed", 4)]
    assert unfinished_revisions(history) == (history[1], history[2:])
    assert unfinished_revisions(history[2:]) == (None, history[2:])
    assert (rollback_target(history), rollback_target(history[1:])) == (history[0], None)


WANTED = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web", "labels": {"a/b": "c"}, "annotations": None},
    "spec": {"replicas": 2, "resources": {}, "containers": [{"name": "web", "image": "a", "args": ["x", "y"]}]},
}


def drifted(*operations):
    live = copy.deepcopy(WANTED)
    del live["spec"]["resources"]
    return jsonpatch.apply_patch(live, [{"op": op, "path": path, "value": value} for op, path, value in operations])


SIDECAR = ("add", "/spec/containers/0", {"name": "sidecar"})


@pytest.mark.parametrize(
    ("live", "pointers"),
    [
        (drifted(("add", "/spec/paused", False), ("add", "/metadata/labels/x", "y"), SIDECAR), []),
        (drifted(("replace", "/spec/replicas", 3)), ["/spec/replicas"]),
        (drifted(("replace", "/metadata/labels/a~1b", "d")), ["/metadata/labels/a~1b"]),
        (drifted(("remove", "/metadata/labels", None)), ["/metadata/labels"]),
        (drifted(SIDECAR, ("replace", "/spec/containers/1/image", "b")), ["/spec/containers/1/image"]),
        (drifted(SIDECAR, ("remove", "/spec/containers/1", None)), ["/spec/containers/-"]),
        (drifted(("add", "/spec/containers/0/args/-", "z")), ["/spec/containers/0/args"]),
    ],
)
def test_drift_is_found_and_its_patch_corrects_it(live, pointers):
    found = differences(WANTED, live, [])
    assert [difference.pointer for difference in found] == pointers
    assert differences(WANTED, jsonpatch.apply_patch(live, [d.operation for d in found]), []) == []


def test_ignored_drift_goes_by_the_charts_own_paths():
    live = drifted(SIDECAR, ("replace", "/spec/containers/1/image", "b"), ("replace", "/metadata/labels/a~1b", "d"))
    assert differences(WANTED, live, ["/spec/containers/0/image", "/metadata/labels/a~1b"]) == []


def test_ignored_drift_is_not_written_with_its_missing_parent():
    wanted = {"kind": "ConfigMap", "metadata": {}, "data": {"theirs": "1"}}
    assert differences(wanted, {"kind": "ConfigMap", "metadata": {}}, ["/data/theirs"]) == []
    wanted["data"]["ours"] = "1"
    (found,) = differences(wanted, {"kind": "ConfigMap", "metadata": {}}, ["/data/theirs"])
    assert found.operation == {"op": "add", "path": "/data", "value": {"ours": "1"}}


def test_a_secrets_string_data_is_compared_as_stored():
    wanted, live = (
        {"kind": "Secret", "metadata": {}} | d for d in ({"stringData": {"a": "b"}}, {"data": {"a": "Yg=="}})
    )
    assert differences(wanted, live, []) == []
    live["data"]["a"] = "Yw=="
    assert [difference.pointer for difference in differences(wanted, live, [])] == ["/data/a"]
    assert differences(wanted, live, ["/stringData/a"]) == []


@pytest.mark.parametrize(
    ("rule", "path", "is_directory", "ignored"),
    [
        ("*.md", "docs/a.md", False, True),
        ("/*.md", "docs/a.md", False, False),
        ("docs/*.md", "docs/a.md", False, True),
        ("docs/*.md", "docs/deep/a.md", False, False),
        ("docs/", "docs", True, True),
        ("docs/", "docs", False, False),
        ("# *", "a", False, False),
        ("[^a].txt", "b.txt", False, True),
        ("!keep", "other", False, True),
        ("", "templates/.swap", False, True),
    ],
)
def test_helmignore(rule, path, is_directory, ignored):
    assert Ignore(f"{rule}\r\n", ".helmignore").covers(path, is_directory) is ignored


def test_helmignore_refuses_what_helm_does():
    with pytest.raises(InvalidInput, match=r"\.helmignore:2"):
        Ignore("a\n**/b\n", ".helmignore")


def module_of(tree):
    return discover(
        Settings(modules_dirs=(tree.global_hooks / "../modules",), global_hooks_dir=tree.global_hooks)
    ).find("app")


@pytest.mark.parametrize(
    ("template", "calls"),
    [
        ('{{- $s := lookup "v1" "Secret" "a" "b" }}', True),
        ('{{ (lookup "v1" "Secret" "a" "b").data }}', True),
        ('{{ if not (lookup\n"v1" "Secret" "a" "b") }}{{ end }}', True),
        ('{{ "b" | lookup "v1" "Secret" "a" }}', True),
        ("# a DNS lookup happens here\ncommand: nslookup x", False),
    ],
)
def test_calls_of_lookup_are_recognised(tree, template, calls):
    tree.module("app", template=template)
    module = module_of(tree)
    inputs = Inputs(ReleaseKey("ns", "app"), module, read_module_chart(module), {}, manifests.Stamp({}, "ns"))
    assert inputs.calls_lookup is calls


def test_crds_of_the_module_and_of_subcharts_that_are_switched_on(tree):
    path = tree.module("app")
    dependencies = [{"name": name, "condition": f"{name}.enabled"} for name in ("used", "unused")]
    tree.write(
        path / "Chart.yaml", {"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": dependencies}
    )
    tree.write(path / "crds/deep/own.yaml", crd("own.io", "v1"))
    tree.write(path / "crds/doc-ru.yaml", "not: a CRD")
    for name in ("used", "unused"):
        tree.write(path / f"charts/{name}/Chart.yaml", {"name": name})
        tree.write(path / f"charts/{name}/values.yaml", {"enabled": False})
        tree.write(path / f"charts/{name}/crds/a.yaml", crd(f"{name}.io", "v1"))
    module = module_of(tree)
    found = read_crds(module, read_module_chart(module), {"used": {"enabled": True}}, Settings())
    assert [item.name for item in found] == ["widgets.own.io", "widgets.used.io"]

    tree.write(path / "crds/bad.yaml", "kind: CustomResourceDefinition\n")
    with pytest.raises(InvalidInput, match=r"bad\.yaml: document 1"):
        read_crds(module, None, {}, Settings())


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


def test_helm_processes_fit_the_containers_limits(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000")
    assert concurrency(tmp_path) == 2
    (tmp_path / "memory.max").write_text(str(256 * 2**20))
    assert concurrency(tmp_path) == 1
