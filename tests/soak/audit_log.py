"""The API server's own record of deletions and of Helm's revisions, which no fault of the operator can hide."""

import json
import re

from tests.harness import Cluster, dump

HOLD_DATA = {"persistentvolumeclaims", "namespaces", "customresourcedefinitions", "widgets"}

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "verbs": ["delete", "deletecollection"]},
        {"level": "Metadata", "verbs": ["create"], "resources": [{"group": "", "resources": ["secrets"]}]},
    ],
}


class AuditedCluster(Cluster):
    def _spawn(self, name, *flags):
        if name == "kube-apiserver":
            (self.home / "audit-policy.yaml").write_text(dump(_POLICY))
            flags += ("--audit-policy-file=audit-policy.yaml", "--audit-log-path=audit.log", "--audit-log-maxsize=9999")
        super()._spawn(name, *flags)


class AuditLog:
    def __init__(self, cluster):
        self._path, self._offset = cluster.home / "audit.log", 0
        self.deletions = 0
        self.lost = []  # each request to delete an object that holds data
        self.records = []  # (create or delete, release, revision)

    def read(self):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole + newline)
        for event in map(json.loads, whole.splitlines()):
            if "dryRun=" not in event["requestURI"] and event["responseStatus"]["code"] < 300:
                self._note(event, event["verb"], event["objectRef"])
        return self

    def _note(self, event, verb, target):
        self.deletions += verb != "create"
        if target["resource"] in HOLD_DATA:
            self.lost.append(f"{event['userAgent']} deleted {event['requestURI']} at {event['stageTimestamp']}")
        elif record := re.fullmatch(r"sh\.helm\.release\.v1\.(.+)\.v(\d+)", target.get("name", "")):
            self.records.append((verb, record[1], int(record[2])))
