"""A chart that looks up its own objects, as Grafana's does."""

import pytest

from tests.harness import crd
from tests.harness.objects import Objects, config_map

TEMPLATE = """\
{{- define "password" }}
{{- with lookup "v1" "Secret" .Release.Namespace "admin" }}{{ .data.password }}
{{- else }}{{ randAlphaNum 12 | b64enc }}{{ end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {name: admin}
data: {password: "{{ include "password" . }}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: consumer}
data: {checksum: "{{ include "password" . | sha256sum }}"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
  {{- with lookup "v1" "PersistentVolumeClaim" .Release.Namespace "data" }}
  volumeName: {{ .spec.volumeName }}
  {{- end }}
"""

# As in Harbor's chart, no two renders are the same even after the install.
ALWAYS_RANDOM = """\
---
apiVersion: v1
kind: ConfigMap
metadata: {name: other, annotations: {token: "{{ randAlphaNum 12 }}"}}
"""


@pytest.mark.parametrize("more", ["", ALWAYS_RANDOM], ids=["settles", "stays-random"])
def test_finding_its_own_objects_makes_no_revision_but_a_change_of_them_does(op, tree, cluster, more):
    def revisions_after_a_restart():
        op.stop()
        op.start()
        return len(op.revisions("app"))

    tree.module("app", template=TEMPLATE + more)
    op.start()
    assert revisions_after_a_restart() == 1
    cluster.patch(f"/api/v1/namespaces/{op.namespace}/persistentvolumeclaims/data", {"spec": {"volumeName": "bound"}})
    assert revisions_after_a_restart() == 1

    checksum = op.configmap("consumer")["data"]
    cluster.patch(f"{op.secrets}/admin", {"stringData": {"password": "set by hand"}})
    assert revisions_after_a_restart() == 2
    assert op.configmap("consumer")["data"] != checksum


def test_a_checksum_of_something_that_it_finds_is_no_random_text(op, tree, cluster):
    found = """\
  annotations: {theirs: "{{ (lookup "v1" "ConfigMap" .Release.Namespace "theirs").data | toJson | sha256sum }}"}
"""
    tree.module(
        "app", template=TEMPLATE.replace("metadata: {name: consumer}\n", f"metadata:\n  name: consumer\n{found}")
    )
    op.start()
    op.stop()
    Objects(cluster, op.namespace).create(config_map("theirs", a="1"))
    op.start()
    assert len(op.revisions("app")) == 2


def test_a_random_hook_and_a_read_of_crds_make_neither_revision_nor_warning(op, tree):
    template = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: before, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
data:
  token: "{{ lookup "v1" "Secret" .Release.Namespace "absent" | len }} {{ randAlphaNum 12 }}"
  crds: "{{ .Files.Glob "crds/*" | len }}"
  script: |
    a block that ends the hook
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
"""
    path = tree.module("app", template=template)
    tree.write(path / "crds/widgets.yaml", crd(f"{op.namespace}.example.com", "v1"))
    op.start()
    op.stop()
    op.start()
    assert (op.revisions("app"), op.records("warn")) == ([(1, "deployed")], [])
