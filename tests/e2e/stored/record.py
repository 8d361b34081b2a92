"""Writes objects.yaml. README.md says how to run it."""

import tempfile
from pathlib import Path

from tests.harness import Cluster, Operator, Tree, dump, until
from tests.harness.observing import is_idle

HERE = Path(__file__).parent
NAMESPACES = ("stored", "stored-elsewhere")
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gizmos.stored.example.com"
KINDS = ("ConfigMap", "Secret", "PersistentVolumeClaim")


def live_objects(cluster):
    found = [cluster.get(CRD), *(cluster.get(f"/api/v1/namespaces/{name}") for name in NAMESPACES)]
    for namespace in NAMESPACES:
        for kind in KINDS:
            items = cluster.get(f"/api/v1/namespaces/{namespace}/{kind.lower()}s")["items"]
            found += [{"apiVersion": "v1", "kind": kind} | item for item in items]
    return found


def as_manifest(live):
    kept = {"name", "namespace", "labels", "annotations"}
    metadata = {key: value for key, value in live["metadata"].items() if key in kept}
    return {key: value for key, value in live.items() if key != "status"} | {"metadata": metadata}


def record(home):
    with Cluster(home / "cluster") as cluster, Operator(cluster, Tree(home), NAMESPACES[0]) as op:
        cluster.create("/api/v1/namespaces", {"metadata": {"name": op.namespace}})
        cluster.create(op.secrets, {"metadata": {"name": "addon-operator"}, "stringData": {"global": "token: unused"}})
        op.configure(elsewhereEnabled="true", elsewhere={"size": 1}, paused={"size": 1})
        op.start(ADDON_OPERATOR_MODULES_DIR=HERE / "modules")
        op.configure(pausedMaintenance="NoResourceReconciliation")
        until(lambda: len(op.revisions("paused")) == 2 and is_idle(op), "it is in maintenance")
        assert op.stop() == 0
        op.configure(paused={"size": 2})
        (HERE / "objects.yaml").write_text("---\n".join(dump(as_manifest(live)) for live in live_objects(cluster)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
