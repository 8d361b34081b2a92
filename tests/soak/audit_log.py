"""Deletions and Helm's revisions, as the API server's audit log has them, whoever asked."""

import re

HOLD_DATA = {"persistentvolumeclaims", "namespaces", "customresourcedefinitions", "widgets"}


class AuditLog:
    def __init__(self, cluster):
        self._cluster = cluster
        self.deletions = self.by_controllers = 0
        self.lost = []  # each request to delete an object that holds data
        self.records = []  # (create or delete, release, revision)

    def read(self):
        for event in self._cluster.new_writes():
            if event["verb"] not in ("update", "patch"):
                self._note(event, event["verb"], event["objectRef"])
        return self

    def _note(self, event, verb, target):
        self.deletions += verb != "create"
        is_canary = target.get("name", "").startswith("canary-")
        self.by_controllers += verb != "create" and "kube-controller-manager" in event["userAgent"] and not is_canary
        if verb != "create" and target["resource"] in HOLD_DATA:
            self.lost.append(f"{event['userAgent']} deleted {event['requestURI']} at {event['stageTimestamp']}")
        elif record := re.fullmatch(r"sh\.helm\.release\.v1\.(.+)\.v(\d+)", target.get("name", "")):
            self.records.append((verb, record[1], int(record[2])))
