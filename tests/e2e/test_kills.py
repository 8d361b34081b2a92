"""The operator is killed in the middle of everything at once, and the next start finishes it all."""

import shutil

import yaml

from tests.harness import add, emit, until
from tests.harness.tree import VALUES_TEMPLATE

# The Role is a hook, and while the proxy holds its write, the change stands still.
CHART = """\
{{- $own := index .Values .Release.Name }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}-{{ $own.part }}"}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "{{ .Release.Name }}", annotations: {helm.sh/hook: STEP}}
{{- if $own.homeless }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: homeless, namespace: missing}}
{{- end }}
"""

GENERATE = """\
[[ $(<"$CONFIG_VALUES_PATH") == *password* ]] ||
  echo '[{"op": "add", "path": "/NAME/password", "value": "pw'$RANDOM$RANDOM'"}]' >"$CONFIG_VALUES_JSON_PATCH_PATH"
"""


def names(op):
    return {item["metadata"]["name"] for item in op.cluster.get(op.configmaps)["items"]} - {"addon-operator"}


def stored_password(op, name):
    return yaml.safe_load(op.configmap("addon-operator")["data"].get(name, "{}")).get("password")


def status(op, release):
    return [status for _, status in op.revisions(release)[-1:]]


def test_killed_during_every_step_of_a_release(op, tree, proxy):
    steps = {"install": "post-install", "upgrade": "post-upgrade", "rollback": "pre-rollback"}
    steps |= {"uninstall": "post-delete", "regret": "post-delete", "purge": "post-delete"}
    for name, step in steps.items():
        chart = VALUES_TEMPLATE + CHART.replace("STEP", step)
        folder = tree.module(f"010-{name}", {"part": "first"}, enabled=name != "install", template=chart)
        if name in ("install", "upgrade"):
            tree.hook(folder, "password", GENERATE.replace("NAME", name), beforeHelm=1)
    tree.write("modules/010-rollback/module.yaml", {"release": {"rollback": True}})
    tree.hook(tree.modules / "010-uninstall", "farewell", afterDeleteHelm=1)
    op.env["KUBECONFIG"] = str(proxy.kubeconfig)
    op.start()
    uids = {name: op.configmap(name)["metadata"]["uid"] for name in ("upgrade", "rollback")}

    held = proxy.stall(write=True, path="/roles/|/configmaps/(uninstall|purge)-first")
    upgrade = {"password": stored_password(op, "upgrade")}
    op.configure(installEnabled="true", upgrade=upgrade | {"part": "interim"}, rollback={"homeless": True})
    until(lambda: held.hits == 3, "an install, an upgrade and a rollback are half done")
    op.configure(uninstallEnabled="false", regretEnabled="false", purgeEnabled="false")
    until(lambda: held.hits == 6, "three uninstalls are half done")
    op.kill()
    pending = [[f"pending-{step}"] for step in ("install", "upgrade", "rollback")]
    assert [status(op, name) for name in steps] == [*pending, *[["uninstalling"]] * 3]
    assert {"install-first", "upgrade-interim", "uninstall-first", "purge-first"} <= names(op)

    proxy.clear()
    install = {"password": stored_password(op, "install")}
    uids["install"] = op.configmap("install")["metadata"]["uid"]
    shutil.rmtree(tree.modules / "010-purge")
    last = {"part": "last"}
    op.configure(install=install | last, upgrade=upgrade | last, rollback=last, regretEnabled="true")
    op.start()
    assert [status(op, name) for name in steps] == [*[["deployed"]] * 3, [], ["deployed"], []]
    assert names(op) == {*uids, *(f"{name}-last" for name in uids), "regret", "regret-first"}
    assert {name: op.configmap(name)["metadata"]["uid"] for name in uids} == uids
    assert op.value("install", "install") == install | last and op.value("upgrade", "upgrade") == upgrade | last
    assert len(tree.runs("farewell")) == 1


def test_killed_during_a_hook_and_a_config_write(op, tree, proxy, tmp_path):
    for name in ("landed", "lost"):
        folder = tree.module(f"010-{name}", enabled=name == "landed")
        tree.hook(folder, "password", GENERATE.replace("NAME", name), beforeHelm=1)
    tree.hook(tree.modules / "010-landed", "slow", f"[[ -e {tmp_path}/quick ]] || sleep 600", beforeHelm=2)
    op.env["KUBECONFIG"] = str(proxy.kubeconfig)
    write = {"method": "PATCH", "path": "/configmaps/addon-operator"}
    unanswered = proxy.drop(delivered=True, times=1, **write)
    op.start(wait=False)
    until(lambda: tree.runs("slow"), "the hook after the config write runs")
    password = stored_password(op, "landed")
    assert unanswered.hits and password

    held = proxy.stall(**write)
    op.configure(lostEnabled="true")
    until(lambda: held.hits, "a config write is under way")
    op.kill()
    wreckage = list((op.scratch / "tmp").glob("operator-*"))
    assert wreckage and not names(op)

    proxy.clear()
    (tmp_path / "quick").touch()
    op.start()
    assert op.value("landed", "landed.password") == stored_password(op, "landed") == password
    assert op.value("lost", "lost.password") == stored_password(op, "lost") is not None
    assert not any(folder.exists() for folder in wreckage), "the hook's files hold secrets"


def test_a_config_patch_whose_reply_is_lost_applies_once(op, tree, proxy):
    append = emit("CONFIG_VALUES_JSON_PATCH_PATH", [add("/app/keys/-", "new")])
    tree.hook(tree.module("010-app"), "append", append, onStartup=1)
    op.configure(app={"keys": ["old"]})
    unanswered = proxy.drop(delivered=True, times=1, method="PATCH", path="/configmaps/addon-operator")
    op.start(KUBECONFIG=proxy.kubeconfig)
    assert unanswered.hits and op.value("app", "app.keys") == ["old", "new"]


def test_an_upgrade_whose_rollback_fails_too_leaves_nothing_and_is_never_returned_to(op, tree, proxy):
    chart = VALUES_TEMPLATE + CHART.replace("helm.sh/hook: STEP", 'part: "{{ $own.part }}"')
    folder = tree.module("010-app", {"part": "good"}, template=chart)
    tree.write(folder / "module.yaml", {"release": {"rollback": True}})
    op.start(KUBECONFIG=proxy.kubeconfig)
    # The new part is made, and the Role is refused: in the upgrade, in its rollback, and in the next upgrade.
    refused = proxy.fail(403, write=True, path="/roles/app", times=3)
    op.configure(app={"part": "interim"})
    until(lambda: refused.hits == 3 and op.deployed("app"), "the second rollback has worked")
    assert op.value("app", "app.part") == "good" and names(op) == {"app", "app-good"}
