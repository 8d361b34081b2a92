"""Nothing is deleted by mistake: each start finds files or a cluster that could be read as an order to uninstall."""

import json
import shutil

from tests.harness import Operator, Tree, add, holds, patch_values, until
from tests.harness.objects import Objects, chart, claim, helm_hook, job, stateful_set, when
from tests.harness.observing import dumped
from tests.harness.releasing import module, reaches


def uids(op, *names):
    return {name: (op.configmap(name) or {}).get("metadata", {}).get("uid") for name in names}


def plain_helm(op, name, *flags):
    chart = Tree(op.tree.root / f"chart-{name}").module(name)
    op.cluster.tool("helm", "install", name, chart, f"--namespace={op.namespace}", *flags)


def test_only_our_releases_are_purged_and_only_when_their_module_is_surely_gone(op, cluster, tree, tmp_path):
    plain_helm(op, "strangers")
    plain_helm(op, "adopted")
    plain_helm(op, "from-go", "--labels=moduleChecksum=0123")
    plain_helm(op, "gone-from-go", "--labels=moduleChecksum=0123")
    owner = f"addon-operator.io/operator-namespace={op.namespace},addon-operator.io/operator-config-map=other"
    plain_helm(op, "others", f"--labels=moduleChecksum=0123,{owner}")
    kept = uids(op, "strangers", "adopted", "from-go", "others")

    op.start()  # as when a volume was not mounted
    assert op.stop() == 0 and op.deployed("gone-from-go")

    tree.write(tree.module("010-adopted") / "module.yaml", {"release": {"adopt": True}})
    tree.module("010-renamed")
    moved = tree.module("010-from-go")
    tree.write(moved / "module.yaml", {"namespace": f"{op.namespace}-elsewhere"})
    tree.module("020-others")
    doubtful = tree.write(tree.module("030-doubtful") / "module.yaml", "name: [unclosed")
    op.start(wait=False)
    phases = {"adopted": "Ready", "renamed": "Ready", "from-go": "Ready", "others": "Failed", "doubtful": "Failed"}
    until(lambda: op.phases() == phases, "each module has been tried")
    assert op.stop() == 0 and op.deployed("gone-from-go"), "it may be the module whose name is in doubt"

    shutil.rmtree(doubtful.parent)
    shutil.rmtree(tree.modules / "020-others")
    (tree.modules / "010-renamed").rename(tree.modules / "010-new-name")
    tree.module("010-new-name")
    look = f"helm list --short --namespace {op.namespace} >{tmp_path}/seen"
    tree.hook(tree.modules / "010-new-name", "look", look, onStartup=1)
    op.start()
    assert {*(tmp_path / "seen").read_text().split()} == {*kept}, "the purge comes before modules run"
    assert uids(op, *kept, "renamed", "gone-from-go") == kept | {"renamed": None, "gone-from-go": None}
    assert op.revisions("others") == [(1, "deployed")]

    with Operator(cluster, Tree(tmp_path / "second")) as second:
        second.tree.module("010-unrelated")
        second.start()  # which creates its ConfigMap
        assert second.configmap("addon-operator") and uids(op, *kept) == kept


def test_what_is_disabled_or_in_doubt_at_start(op, tree, tmp_path):
    names = "by-file", "by-config", "late", "script", "bad-file", "bad-section"
    folders = {name: tree.module(f"010-{name}") for name in names}
    tree.hook(
        folders["by-file"], "farewell", onStartup=1, beforeDeleteHelm=1, afterDeleteHelm=1, kubernetes=[op.watch()]
    )
    op.put("watched", labels={"watch": "maps"})
    op.start()
    op.kill()
    kept, earlier_runs = uids(op, *names[2:]), len(tree.contexts("farewell"))

    tree.common(byFileEnabled=False, lateEnabled=False)
    tree.hook(None, "enable-late", patch_values(add("/lateEnabled", True)), afterAll=1)
    tree.enabled_script(folders["script"], f'[[ -e {tmp_path}/mended ]] && echo true >"$MODULE_ENABLED_RESULT"')
    tree.write(folders["bad-file"] / "values.yaml", "badFile: [unclosed")
    op.configure(byConfigEnabled="false", badSection="a: [unclosed", badSectionEnabled="maybe")
    op.start(wait=False)
    phases = dict(zip(names, ("Disabled", "Disabled", "Disabled", "Failed", "Failed", "Waiting"), strict=True))
    until(lambda: op.phases() == phases and not op.revisions("by-config"), "a false in config values has not waited")
    holds(lambda: op.deployed("by-file") and op.http("/readyz") is None, "the rest waits for the first converge", 1)
    op.kill()

    tree.module("010-bad-file")
    (tmp_path / "mended").touch()
    op.configure(badSection=None, badSectionEnabled=None)
    op.start()
    until(lambda: op.phases()["by-file"] == "Disabled" and not op.revisions("by-file"), "the disabled module is gone")
    contexts = tree.contexts("farewell")[earlier_runs:]
    assert [context["binding"] for context in contexts] == ["beforeDeleteHelm", "afterDeleteHelm"]
    assert all(len(context["snapshots"]["maps"]) == 1 for context in contexts)
    assert uids(op, *kept) == kept and op.phases()["late"] == "Ready"


def test_a_config_map_or_secret_that_vanishes_stays_in_force(op, cluster, tree):
    store = """echo '[{"op": "add", "path": "/app/stored", "value": 1}]' >"$CONFIG_VALUES_JSON_PATCH_PATH" """
    folder = tree.module("010-app", enabled=False)
    tree.hook(folder, "store", store, kubernetes=[op.watch(executeHookOnSynchronization=False)])
    op.configure(appEnabled="true", app={"size": 1})
    cluster.create(op.secrets, {"metadata": {"name": "addon-operator"}, "stringData": {"app": "token: swordfish"}})
    op.start()
    kept = uids(op, "app")

    cluster.delete(f"{op.configmaps}/addon-operator")
    cluster.delete(f"{op.secrets}/addon-operator")
    until(lambda: op.log().count("its last content stays in force") == 2, "the operator has missed both")
    op.put("trigger", labels={"watch": "maps"})
    until(lambda: "the ConfigMap is missing" in op.log(), "a config patch fails")
    assert op.value("app", "app") == {"size": 1, "token": "swordfish"}
    op.kill()

    op.start(wait=False)
    until(lambda: "nothing changes until it is back" in op.log(), "the operator says why it waits")
    holds(lambda: op.http("/readyz") is None and op.http("/healthz") is not None, "it is up and unready", 1)
    assert op.configmap("addon-operator") is None and op.revisions("app") == [(1, "deployed")]
    op.configure(appEnabled="true", app={"size": 2})
    until(lambda: "Secret" in dumped(op, "/status.json")["message"], "it waits for the Secret too")
    assert op.http("/readyz") is None and op.value("app", "app.token") == "swordfish"
    cluster.create(op.secrets, {"metadata": {"name": "addon-operator"}})
    op.converged()
    assert op.value("app", "app") == {"size": 2} and uids(op, "app") == kept


def test_a_purge_that_meets_an_outage_is_finished_later(op, tree, proxy):
    plain_helm(op, "gone", "--labels=moduleChecksum=0123")
    tree.module("010-app", template=None)
    outage = proxy.fail(500, method="DELETE")
    op.start(KUBECONFIG=proxy.kubeconfig)
    assert outage.hits and op.configmap("gone")
    proxy.clear()
    until(lambda: not op.revisions("gone") and not op.configmap("gone"), "the release is purged")


def test_hooks_and_helm_work_after_the_temporary_directory_was_wiped(op, tree):
    tree.hook(tree.module("010-app"), "h", beforeHelm=1)
    op.start()
    shutil.rmtree(op.scratch / "tmp")
    op.configure(app={"x": 1})
    until(lambda: op.revisions("app")[-1] == (2, "deployed"), "it is upgraded")
    assert len(tree.runs("h")) == 2


def test_claims_of_a_stateful_set_are_planned_listed_and_taken_back(op, tree, cluster, collector):
    def listed():
        return [kept["name"] for kept in dumped(op, "/status.json")["kept"]]

    live, disk = Objects(cluster, op.namespace), claim("data-db-0")
    template = chart(stateful_set(when_deleted="Delete"))
    path = module(tree, "010-app", {"release": {"deleteData": True}}, template=template)
    tree.module("020-other")
    op.start()
    uid = until(lambda: live.uid(disk), "the StatefulSet has its claim")
    op.ask("module", "pause", "app", "--reason", "so that no run notes the next edit")
    op.stop()
    tree.write(path / "module.yaml", {"release": {"deleteData": False}})
    op.start()
    op.kill()

    shutil.rmtree(path)
    op.configure(appEnabled="false")
    (purge,) = [one for one in json.loads(op.ask("plan", "-o", "json"))["modules"] if one["name"] == "app"]
    assert {one["name"]: one["action"] for one in purge["objects"]} == {
        "app": "delete",
        "db": "delete",
        "data-db-0": "keep",
    }
    op.start()
    until(lambda: not op.revisions("app") and listed() == ["data-db-0"], "it is purged, and its claim is listed")
    cluster.collected()
    op.stop()

    tree.module("010-app", template=template)
    op.configure(appEnabled="true")
    op.start()
    reaches(op, "app", "Ready")
    until(lambda: not listed() and not live.kept_from(disk), "the claim is taken back")
    assert live.uid(disk) == uid


def test_a_claim_that_one_module_adopts_while_another_is_dropping_it(op, tree, cluster, collector):
    """The giver has planned to keep it, and waits for its hook."""
    live, migration = Objects(cluster, op.namespace), helm_hook(job("migrate"), "pre-upgrade")
    tree.module("010-giver", {"db": True}, template=chart(when(".Values.giver.db", claim()), migration))
    tree.module("010-taker", {"db": False}, template=chart(when(".Values.taker.db", claim())))
    op.start()
    uid = live.uid(claim())
    op.configure(giver={"db": False})
    until(lambda: live.get(migration), "the giver waits")
    op.configure(taker={"db": True})
    until(lambda: op.revisions("taker")[-1] == (2, "deployed"), "the taker has the claim")

    now = "2030-01-01T00:00:00Z"
    conditions = [{"type": type, "status": "True"} for type in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    cluster.patch(f"{live.path(migration)}/status", {"status": status})
    until(lambda: op.revisions("giver")[-1] == (2, "deployed") and not live.kept_from(claim()), "both are done")
    assert live.uid(claim()) == uid
