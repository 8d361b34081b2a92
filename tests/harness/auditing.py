"""The API server's own record of writes, which no fault of the operator can hide."""

import json

from tests.harness.cluster import Cluster
from tests.harness.tree import dump

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
    ],
}


class AuditedCluster(Cluster):
    _offset = 0

    def _spawn(self, name, *flags):
        if name == "kube-apiserver":
            (self.home / "audit-policy.yaml").write_text(dump(_POLICY))
            flags += ("--audit-policy-file=audit-policy.yaml", "--audit-log-path=audit.log", "--audit-log-maxsize=9999")
        super()._spawn(name, *flags)

    def new_writes(self):
        """The events of those that have succeeded since the last call, without dry runs."""
        with (self.home / "audit.log").open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole + newline)
        events = map(json.loads, whole.splitlines())
        return [e for e in events if "dryRun=" not in e["requestURI"] and e["responseStatus"]["code"] < 300]
