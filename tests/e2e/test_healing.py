"""Auto-heal, and the life of the CRDs in crds/."""

from tests.harness import crd, holds, until
from tests.harness.observing import metric
from tests.harness.releasing import CRDS, established, reaches


def healed(op, revision):
    __tracebackhide__ = True
    until(lambda: op.revisions("app")[-1:] == [(revision, "deployed")] and op.configmap("app"), "it is healed", 60)
    reaches(op, "app", "Ready")


def test_lost_labels_and_records_are_healed_and_endless_losses_slowed_down(op, tree, cluster):
    tree.module("010-app")
    op.start()
    uid, record = op.configmap("app")["metadata"]["uid"], f"{op.secrets}/sh.helm.release.v1.app.v"

    cluster.delete(f"{record}1")
    healed(op, 1)
    cluster.patch(f"{op.configmaps}/app", {"metadata": {"labels": {"heritage": None}}})
    healed(op, 2)
    assert op.configmap("app")["metadata"]["labels"]["heritage"] == "addon-operator"
    cluster.patch(f"{record}2", {"metadata": {"labels": {"status": "failed"}}})
    healed(op, 3)
    assert op.configmap("app")["metadata"]["uid"] == uid
    assert metric(op, "modules_helm_release_redeployed_total") == 2
    assert metric(op, "modules_absent_resources_total") == 1

    for revision in range(4, 12):
        cluster.delete(f"{op.configmaps}/app")
        healed(op, revision)
        if "auto-heal pauses" in op.log():
            break
    assert "auto-heal pauses" in op.log()


def test_without_the_right_to_watch_a_kind_it_is_polled(op, tree, cluster, proxy):
    tree.module("010-app", template="{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}")
    refusals = proxy.fail(403, path="/serviceaccounts", watch=True)
    op.start(KUBECONFIG=proxy.kubeconfig)
    path = f"/api/v1/namespaces/{op.namespace}/serviceaccounts/app"
    cluster.delete(path)
    until(lambda: cluster.get(path), "it is healed", 60)
    assert 1 <= refusals.hits <= 4


def test_a_crd_goes_with_its_module_only_if_nothing_needs_it(op, tree, cluster):
    groups = {name: f"{name}.{op.namespace}.io" for name in ("unused", "used", "foreign", "shared", "watched", "sub")}
    owner, other = tree.module("010-owner"), tree.module("020-other")
    for name in groups.keys() - {"sub"}:
        tree.write(owner / f"crds/{name}.yaml", crd(groups[name], "v1"))
    widget = {"apiVersion": f"{groups['shared']}/v1", "kind": "Widget", "metadata": {"name": "w"}}
    tree.write(other / "crds/shared.yaml", crd(groups["shared"], "v1"))
    tree.hook(other, "h.sh", kubernetes=[{"name": "w", "apiVersion": f"{groups['watched']}/v1", "kind": "Widget"}])
    dependency = {"name": "sub", "version": "1.0.0", "condition": "owner.sub"}
    tree.write(
        owner / "Chart.yaml", {"apiVersion": "v2", "name": "o", "version": "1.0.0", "dependencies": [dependency]}
    )
    tree.write(owner / "charts/sub/Chart.yaml", {"apiVersion": "v2", "name": "sub", "version": "1.0.0"})
    tree.write(owner / "charts/sub/crds/sub.yaml", crd(groups["sub"], "v1"))
    tree.write(owner / "templates/widget.yaml", widget)
    established(cluster, crd(groups["foreign"], "v1"))

    def present():
        return {name for name, group in groups.items() if cluster.get(f"{CRDS}/widgets.{group}")}

    op.configure(owner={"sub": False})
    op.start()
    assert present() == groups.keys() - {"sub"}
    op.configure(owner={"sub": True})
    until(lambda: "sub" in present(), "the subchart's CRD is applied")
    op.becomes("owner", "owner.sub", True)

    released = f"/apis/{groups['shared']}/v1/namespaces/{op.namespace}/widgets/w"
    cluster.delete(f"{CRDS}/widgets.{groups['shared']}")
    until(lambda: op.revisions("owner")[-1] == (3, "deployed") and cluster.get(released), "it is back with its CRD")

    cluster.create(
        f"/apis/{groups['used']}/v1/namespaces/default/widgets", widget | {"apiVersion": groups["used"] + "/v1"}
    )
    op.configure(ownerEnabled="false")
    reaches(op, "owner", "Disabled")
    until(lambda: not present() & {"unused", "sub"}, "the unused CRDs are deleted")
    holds(lambda: present() == {"used", "foreign", "shared", "watched"}, "the others stay", 0.5)
    op.kill()
    for name in present():
        cluster.delete(f"{CRDS}/widgets.{groups[name]}")
