"""One repository for many clusters: what the operator and `plan` make of profiles, patches and release names."""

import json
import shutil

from tests.harness import cli, until
from tests.harness.observing import statuses


def plan(op, *flags):
    """The actions by module, and under `objects` those of all their objects."""
    done = cli("plan", "-o", "json", *flags, env=op.env, cwd=op.tree.root)
    assert done.stdout, done.stderr
    modules = json.loads(done.stdout)["modules"]
    objects = {f"{o['action']} {o['kind']}" for module in modules for o in module["objects"]}
    return {module["name"]: module["action"] for module in modules} | {"objects": objects}


def test_plan_follows_the_profiles_of_the_operator(op, tree):
    tree.module("010-app", {"size": 1, "zone": "a"})
    tree.module("020-extra")
    tree.write("modules/values-minimal.yaml", {"extraEnabled": False, "app": {"size": 2, "zone": "b"}})
    op.configure(app={"zone": "c"})
    op.start("--profile=minimal")
    assert op.value("app", "app") == {"size": 2, "zone": "c"} and not op.revisions("extra")
    assert plan(op) == {"app": "none", "extra": "none", "objects": set()}
    assert plan(op, "--profile=").items() >= {"app": "upgrade", "extra": "install"}.items()


def test_a_release_follows_its_patches_and_their_values(op, tree):
    template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata:\n  text: |\n    line\n"
    path = tree.module("010-app", template=template)
    patch = {"target": {"kind": "ConfigMap"}, "jq": ".data.text += $values.global.zone"}
    tree.write(path / "module.yaml", {"chart": {"values": "{}"}, "release": {"patches": [patch]}})
    op.configure(**{"global": {"zone": "north"}})
    op.start()
    assert op.configmap("app")["data"] == {"text": "line\nnorth"}
    op.configure(**{"global": {"zone": "south"}})
    until(lambda: op.configmap("app")["data"] == {"text": "line\nsouth"} and op.deployed("app"), "it is upgraded")
    assert plan(op) == {"app": "none", "objects": set()}
    tree.write(path / "module.yaml", {"release": {"patches": [patch | {"jq": "del(.data)"}]}})
    assert plan(op) == {"app": "upgrade", "objects": {"update ConfigMap"}}


def test_a_renamed_module_keeps_its_release_and_makes_room_in_its_group_when_it_is_gone(op, tree):
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}'}}"
    old, rival = tree.module("020-old", template=template), tree.module("010-rival", template=template, enabled=False)
    tree.write(old / "module.yaml", {"release": {"name": "site"}, "exclusiveGroup": "web"})
    tree.write(rival / "module.yaml", {"exclusiveGroup": "web"})
    op.start()
    op.stop()
    before = op.configmap("site")
    shutil.copytree(tree.modules, tree.root / "base/modules")

    new = old.rename(tree.modules / "020-new")
    tree.common(newEnabled=True, rivalEnabled=True)
    untouched = {"old": "none", "new": "none", "rival": "none", "objects": set()}
    assert plan(op) == plan(op, "--base=base") == untouched
    op.start()
    assert op.configmap("site") == before and op.revisions("site") == [(1, "deployed")]
    assert "waits until new" in statuses(op)["rival"]["message"]
    op.stop()

    shutil.rmtree(new)
    op.configure(newEnabled="true")
    op.start()
    assert op.deployed("site") and "waits until new" in statuses(op)["rival"]["message"]
    purge = tree.write("purge.yaml", {"kind": "ConfigMap", "data": {}})
    assert plan(op, f"--config-map-file={purge}").items() >= {"new": "uninstall", "rival": "install"}.items()
    op.configure(newEnabled=None)
    until(lambda: op.deployed("rival"), "the other member takes over")
    assert not op.revisions("site")
