"""Modules' files change under a running operator."""

import shutil

from tests.harness import add, patch_values, until
from tests.harness.objects import Objects, chart, helm_hook, manifest, when
from tests.harness.observing import debug, is_idle, phases
from tests.harness.releasing import reaches


def reload(op):
    return debug(op, "/reload", "POST")


def test_a_directory_that_is_swapped_through_a_link(op, tree):
    mount = tree.root / "mount"

    def publish(version):
        """As the kubelet updates a mounted ConfigMap."""
        old = list(mount.glob("..v*"))
        shutil.copytree(tree.modules, mount / f"..v{version}")
        (mount / "..data_tmp").symlink_to(f"..v{version}")
        (mount / "..data_tmp").rename(mount / "..data")
        wanted, present = ({path.name for path in folder.glob("[!.]*")} for folder in (tree.modules, mount))
        for name in wanted - present:
            (mount / name).symlink_to(f"..data/{name}")
        for name in present - wanted:
            (mount / name).unlink()
        for folder in old:
            shutil.rmtree(folder)

    same, changed, removed = (tree.module(f"010-{name}") for name in ("same", "changed", "removed"))
    tree.hook(same, "start", onStartup=1)
    tree.hook(same, "each", beforeHelm=1)
    tree.hook(changed, "h", patch_values(add("/changed/v", 1)), beforeHelm=1)
    publish(1)
    op.start(ADDON_OPERATOR_MODULES_DIR=mount)

    tree.hook(changed, "h", patch_values(add("/changed/v", 2)), beforeHelm=1)
    shutil.rmtree(removed)
    tree.module("020-added")
    publish(2)
    op.becomes("changed", "changed.v", 2)
    until(lambda: op.deployed("added") and not op.revisions("removed") and is_idle(op), "the new files are in force")
    assert op.revisions("same") == [(1, "deployed")] and len(tree.runs("start")) == 1

    op.configure(same={"x": 1})
    op.becomes("same", "same.x", 1)
    until(lambda: phases(op) == dict.fromkeys(("same", "changed", "added"), "Ready"), "all are ready")
    assert op.records("error") == []


def test_a_reload_lets_an_upgrade_finish_and_one_that_fails_changes_nothing(op, tree):
    live = Objects(op.cluster, op.namespace)
    pod = manifest("v1", "Pod", "migration", spec={"containers": [{"name": "main", "image": "one"}]})
    template = chart(when(".Values.app.migrate", helm_hook(pod, "pre-upgrade")))
    app = tree.module("010-app", template=template)
    op.start()
    op.configure(app={"migrate": True})
    reaches(op, "app", "Running", "migration")
    tree.hook(app, "new", afterHelm=1)
    assert reload(op).status == 200
    op.cluster.patch(f"{live.path(pod)}/status", {"status": {"phase": "Succeeded"}})
    until(lambda: tree.runs("new") and is_idle(op), "the module has run with its new files")
    assert op.revisions("app") == [(1, "superseded"), (2, "deployed")]
    assert phases(op) == {"app": "Ready"} and op.records("error") == []

    tree.module("020-added")
    shutil.move(app, tree.root / "away")
    tree.write("modules/values.yaml", "a: [")
    refused = reload(op)
    assert refused.status == 500 and "modules/values.yaml" in refused.text
    assert phases(op) == {"app": "Ready"}

    shutil.move(tree.root / "away", app)
    tree.common()
    assert reload(op).status == 200
    until(lambda: phases(op) == {"app": "Ready", "added": "Ready"}, "the next reload has worked")
    assert op.revisions("app")[-1] == (2, "deployed") and "internal error" not in op.log()
