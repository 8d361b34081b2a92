"""Random edits are planned and then carried out, and the audit log must show the plan. `PLAN_SEEDS=10` tries more."""

import json
import os
import random
import shutil
from collections import defaultdict
from dataclasses import dataclass, field

import pytest

from tests.harness import Operator, Tree, crd, until
from tests.harness.auditing import AuditedCluster
from tests.harness.objects import claim, config_map, deployment, documents, having, helm_hook, manifest
from tests.harness.observing import is_idle

ROUNDS = 5
KINDS = {"configmaps", "persistentvolumeclaims", "deployments", "serviceaccounts", "customresourcedefinitions"}
# The writes that each action may take. Keeping an object labels it.
WRITES = {
    "create": [{"create"}, {"delete", "create"}],  # the second is one of Helm's hooks, when it runs again
    "update": [{"patch"}],
    "adopt": [{"patch"}],
    "keep": [{"patch"}],
    "delete": [{"delete"}],
}


@dataclass
class Module:
    name: str
    enabled: bool = True
    maps: dict = field(default_factory=dict)
    claims: list = field(default_factory=list)
    image: str = "one"
    crd_versions: list = field(default_factory=list)
    has_hook: bool = False


class Story:
    def __init__(self, op, seed):
        self.op, self.random, self.serial = op, random.Random(seed), 0
        self.modules = []
        for _ in range(3):
            self.add_module()

    def fresh(self, word):
        self.serial += 1
        return f"{word}{self.serial}"

    def any(self):
        return self.random.choice(self.modules)

    def edit(self):
        edits = [getattr(self, name) for name in vars(Story) if name.startswith(("add_", "change_", "drop_", "move_"))]
        (edit := self.random.choice(edits))()
        return edit.__name__

    def add_module(self):
        self.modules.append(Module(self.fresh("m"), maps={self.fresh("map"): "a"}, claims=[self.fresh("claim")]))

    def drop_module(self):
        if len(self.modules) > 2:
            self.modules.remove(self.any())

    def change_flag(self):
        self.any().enabled ^= True

    def change_config_values(self):
        self.op.configure(**{self.any().name: {"word": self.fresh("word")}})

    def change_global_values(self):
        self.op.configure(**{"global": {self.random.choice(["zone", "unused"]): self.fresh("zone")}})

    def change_image(self):
        self.any().image = self.fresh("image")

    def change_hook(self):
        self.any().has_hook ^= True

    def add_map(self):
        self.any().maps[self.fresh("map")] = "a"

    def change_map(self):
        for name in list((module := self.any()).maps)[:1]:
            module.maps[name] = self.fresh("text")

    def drop_map(self):
        for name in list((module := self.any()).maps)[:1]:
            del module.maps[name]

    def drop_claim(self):
        del self.any().claims[:1]

    def move_claim(self):
        giver, taker = self.random.sample(self.modules, 2)
        taker.claims += giver.claims[:1]
        del giver.claims[:1]

    def add_crd_version(self):
        self.any().crd_versions.append(self.fresh("v"))

    def drop_live_object(self):
        self.op.cluster.request("DELETE", f"{self.op.configmaps}/{self.any().name}")

    def write(self):
        tree = self.op.tree
        shutil.rmtree(tree.modules)
        for module in self.modules:
            name = module.name
            items = [config_map(name, word=f"{{{{ .Values.{name}.word }}}}-", zone="{{ .Values.global.zone }}-")]
            items += [having(deployment(image=module.image), name=name), *map(claim, module.claims)]
            items += [config_map(key, text=text) for key, text in module.maps.items()]
            items += [helm_hook(manifest("v1", "ServiceAccount", name), "pre-install,pre-upgrade")] * module.has_hook
            folder = tree.module(f"{name[1:]}-{name}", enabled=module.enabled, template=documents(*items))
            if module.crd_versions:
                tree.write(
                    folder / "crds/widgets.yaml", crd(f"{name}.{self.op.namespace}.example", *module.crd_versions)
                )


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    with AuditedCluster(tmp_path_factory.mktemp("audited")) as cluster:
        yield cluster


def planned(op):
    """By resource and name, the actions of all modules."""
    actions = defaultdict(list)
    for module in json.loads(op.ask("plan", "-o", "json"))["modules"]:
        assert module["action"] not in ("unknown", "fail"), module
        for object in module["objects"]:
            actions[f"{object['kind'].lower()}s", object["name"]].append(object["action"])
    return actions


def writes_of_clients(cluster):
    """The API server writes objects of its own, also after it has become ready."""
    return [event for event in cluster.new_writes() if not event["userAgent"].startswith("kube-apiserver")]


def written(cluster):
    verbs = defaultdict(set)
    for event in writes_of_clients(cluster):
        target = event["objectRef"]
        if target["resource"] in KINDS:
            is_new = event["responseStatus"]["code"] == 201  # a server-side apply is a patch, whatever it does
            verbs[target["resource"], target["name"]].add(
                "create" if is_new else event["verb"].replace("update", "patch")
            )
    return verbs


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAN_SEEDS", "1"))))
def test_the_writes_are_those_of_the_plan(audited, tmp_path, seed):
    with Operator(audited, Tree(tmp_path)) as op:
        op.configure()
        story, edits = Story(op, seed), []
        for _ in range(ROUNDS):
            story.write()
            audited.new_writes()
            plan = planned(op)
            assert not writes_of_clients(audited), "planning has written something"
            op.start()
            until(lambda: is_idle(op), "the removals are done too")
            op.stop()
            writes = written(audited)
            assert writes.keys() == plan.keys(), edits
            for key, actions in plan.items():
                assert all(writes[key] in WRITES[action] for action in actions), (key, actions, writes[key], edits)
            assert not planned(op), edits
            edits = [story.edit() for _ in range(4)]
