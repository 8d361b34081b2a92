"""Compares the cluster with what the user asked for: some rules at all times, and all once the faults have ended."""

import base64
import json
import time

import yaml

from tests.soak.audit_log import AuditLog
from tests.soak.data import Data

PATIENCE = 300  # seconds; the machine may be busy


class Audit:
    def __init__(self, op, modules):
        self.op, self.modules = op, modules
        self.problems = []
        self.log, self.data = AuditLog(op.cluster), Data(op, modules)
        self.global_serial = None
        self.tokens = {}  # of `global` and of the `modules`
        self._passwords = {}
        self._uids = {}
        self._generated = {}  # by the uid of their Secrets
        self._disabled_at = {}  # a serial; the module may be uninstalled until its release shows a later one

    def note(self, problem):
        """The run goes on, and fails at its end."""
        print(f"{time.strftime('%X', time.gmtime())} PROBLEM: {problem}")
        self.problems.append(problem)

    def allow_uninstall(self, module):
        self._disabled_at[module.name] = module.settings["serial"]

    def _config_maps(self):
        return {item["metadata"]["name"]: item for item in self.op.cluster.get(self.op.configmaps)["items"]}

    def look(self):
        """The operator runs, no data or generated password is lost, and no enabled module was uninstalled."""
        if not self.op.running():
            self.note(f"the operator exited with code {self.op.process.returncode}")
            self.op.start(wait=False)
        while self.log.read().lost:
            self.note(self.log.lost.pop(0))
        for login in self.op.cluster.get(self.op.secrets, labelSelector="soak=login")["items"]:
            if self._generated.setdefault(login["metadata"]["uid"], login["data"]) != login["data"]:
                self.note(f"the generated password in {login['metadata']['name']} changed")
        found = self._config_maps()
        secret = (self.op.cluster.get(f"{self.op.secrets}/addon-operator") or {}).get("data", {})
        stored = found["addon-operator"].get("data", {}) | {key: base64.b64decode(text) for key, text in secret.items()}
        for name in (module.name for module in self.modules):
            released = _values(found, name).get(name, {})
            self._compare_password(name, yaml.safe_load(stored.get(name, "{}")).get("password"), "the config values")
            if released:
                self._compare_password(name, released.get("password"), "its release")
            uid = found[name]["metadata"]["uid"] if released else None
            if self._uids.get(name) not in (None, uid) and name not in self._disabled_at:
                self.note(f"{name} was uninstalled while enabled")
            self._uids[name] = uid
            if released.get("serial", -1) > self._disabled_at.get(name, float("inf")):
                del self._disabled_at[name]

    def _compare_password(self, name, password, where):
        if self._passwords.get(name) not in (None, password):
            self.note(f"the password of {name} changed in {where}")
        self._passwords[name] = password

    def wait(self, what, differences):
        """Until `differences()` yields nothing. Returns whether that came about."""
        deadline = time.monotonic() + PATIENCE
        while left := list(differences()):
            if time.monotonic() > deadline:
                self.note(f"{what}: {'; '.join(left)}")
                return False
            time.sleep(2)
        return True

    def settle(self):
        """Wait until the cluster equals the configuration. Returns whether it does."""
        settled = self.wait("the cluster did not settle", self._differences)
        if settled:
            self.data.add_owned()
        for loss in self.data.losses():
            self.note(loss)
        return settled

    def business(self):
        if "CONVERGE_WAIT_TASK" not in (self.op.http("/status/converge") or "") or self.op.http("/healthz") is None:
            yield "the operator is not idle and healthy"

    def _histories(self):
        """By (namespace, release): [(revision, status)], oldest first."""
        histories = {}
        for record in self.op.cluster.get("/api/v1/secrets", labelSelector="owner=helm")["items"]:
            namespace, labels = record["metadata"]["namespace"], record["metadata"]["labels"]
            histories.setdefault((namespace, labels["name"]), []).append((int(labels["version"]), labels["status"]))
        return {release: sorted(history) for release, history in histories.items()}

    def _differences(self):
        self.look()
        found, phases, histories = self._config_maps(), self.op.phases(), self._histories()
        shared = {"serial": self.global_serial, "token": self.tokens["global"]}
        expected = {"addon-operator"}
        for module in self.modules:
            name = module.name
            expected |= module.objects.keys()
            if phases.get(name) != ("Ready" if module.runs else "Disabled"):
                yield f"{name} is {phases.get(name)}"
            if module.runs:
                history = histories.pop((module.namespace or self.op.namespace, name), None)
                if not history or history[-1][1] != "deployed":
                    yield f"{name} has the revisions {history}"
                expected |= {name, *(f"{name}-{part}" for part in module.settings["parts"])}
                values = _values(found, name)
                wanted = module.settings | {"password": self._passwords.get(name)}
                wanted |= {"seen": module.objects} if module.watches else {}
                wanted |= {"token": self.tokens["modules"]} if module.scheduled else {}
                if values != {name: wanted, "global": shared}:
                    yield f"{name} has {values}, and not {wanted} with {shared}"
        yield from (f"release {release} is left, with {history}" for release, history in histories.items())
        yield from (f"ConfigMap {name} is an orphan" for name in found.keys() - expected)
        yield from (f"ConfigMap {name} is missing" for name in expected - found.keys())
        yield from list(self.business()) or self.data.differences()

    def read_log(self):
        """Errors are expected, but none of the operator's own making."""
        for record in self.op.records():
            if record["level"] == "fatal" or record.get("logger") == "asyncio" or "internal error" in str(record):
                self.note(f"the log has {record}")


def _values(config_maps, release):
    return json.loads(config_maps[release]["data"]["values"]) if release in config_maps else {}
