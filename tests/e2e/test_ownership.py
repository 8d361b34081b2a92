"""Which releases the operator takes over, purges and leaves alone."""

from tests.harness import until
from tests.harness.observing import is_idle, phases, records, statuses

MAINTENANCE = "maintenance.deckhouse.io/no-resource-reconciliation"
CHECKSUM = "moduleChecksum=0123456789abcdef0123456789abcdef"
GO_LABELS = f"--labels={CHECKSUM},{MAINTENANCE}=false"
TAKEN_OVER = "addon-operator.io/taken-over"

# Plain helm has no post-renderer, so the template itself sets the label that the Go operator would add.
TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}", labels: {heritage: addon-operator}}
data:
  v: "{{ dig .Release.Name "v" "" .Values.AsMap }}"
  text: |
    a line
"""


def install(op, name, *flags, namespace=None):
    chart = op.tree.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "any", "version": "0.0.1"}).parent
    op.tree.write("chart/templates/main.yaml", TEMPLATE)
    op.cluster.tool("helm", "install", name, chart, f"--namespace={namespace or op.namespace}", *flags)


def release_labels(op, name):
    revision, _ = op.revisions(name)[-1]
    return op.cluster.get(f"{op.secrets}/sh.helm.release.v1.{name}.v{revision}")["metadata"]["labels"]


def test_releases_of_the_go_operator_are_taken_over_in_place(op, tree):
    names = ["same", "bare", "changed", "legacy", "paused", "moved", "flagged"]
    modules = {name: tree.module(name, template=TEMPLATE) for name in names}
    elsewhere = op.cluster.namespace()
    (modules["bare"] / "Chart.yaml").unlink()
    tree.write(modules["moved"] / "module.yaml", {"namespace": elsewhere})
    tree.write(modules["flagged"] / "values.yaml", {"flaggedEnabled": False})
    marks = {"legacy": "--set=_addonOperatorModuleChecksum=0123", "paused": f"--labels={CHECKSUM},{MAINTENANCE}=true"}
    for name in names:
        install(op, name, marks.get(name, GO_LABELS))
    before = {name: op.configmap(name) for name in names}
    op.configure(changed={"v": 2}, paused={"v": 2}, pausedMaintenance="NoResourceReconciliation")
    op.start()

    assert phases(op) == dict.fromkeys(names, "Ready") | {"paused": "Paused"}
    assert {name: len(op.revisions(name)) for name in names} == dict.fromkeys(names, 1) | {"changed": 2}
    assert [name for name in names if op.configmap(name) != before[name]] == ["changed"]
    changed = op.configmap("changed")
    assert changed["metadata"]["uid"] == before["changed"]["metadata"]["uid"]
    assert changed["data"] == {"v": "2", "text": "a line\n"}
    assert {record.get("module") for record in records(op, level="warn")} >= {"moved", "flagged"}
    # The Go operator fails on a release without its checksum, and leaves one alone whose checksum it knows.
    assert release_labels(op, "same")["moduleChecksum"] == CHECKSUM.partition("=")[2]
    for name in ("same", "changed", "legacy"):
        labels = release_labels(op, name)
        assert labels["moduleChecksum"] and (labels[TAKEN_OVER], labels[MAINTENANCE]) == ("true", "false")
    op.stop()

    selector = "--selector=owner=helm,name in (moved,flagged)"
    op.cluster.tool("kubectl", f"--namespace={op.namespace}", "label", "secret", selector, f"{TAKEN_OVER}-")
    op.start()
    until(lambda: not op.revisions("flagged") and is_idle(op), "the module's own flag applies")
    assert op.deployed("moved", elsewhere) and not op.revisions("moved")
    assert op.revisions("same") == [(1, "deployed")]


def test_only_our_releases_are_purged(op, tree):
    elsewhere = op.cluster.namespace()

    def of(config_map):
        owner = (
            f"addon-operator.io/operator-namespace={op.namespace},addon-operator.io/operator-config-map={config_map}"
        )
        return f"--labels={CHECKSUM},{owner}"

    install(op, "ours", of("addon-operator"), namespace=elsewhere)
    install(op, "from-go", GO_LABELS)
    install(op, "from-go", GO_LABELS, namespace=elsewhere)
    install(op, "ignored", GO_LABELS)
    install(op, "by-hand")
    install(op, "neighbour", of("another"))
    install(op, "disabled", GO_LABELS)
    install(op, "adopted")
    disabled = tree.module("disabled", enabled=False)
    tree.hook(disabled, "h", onStartup=1, beforeDeleteHelm=1, kubernetes=[op.watch()])
    tree.module("adopted", template=TEMPLATE)
    tree.module("neighbour", enabled=False)
    op.start(HELM_IGNORE_RELEASE="ignored")
    until(lambda: not op.revisions("disabled") and is_idle(op), "the disabled module is removed")

    def releases(namespace):
        secrets = op.cluster.get(f"/api/v1/namespaces/{namespace}/secrets", labelSelector="owner=helm")["items"]
        return {secret["metadata"]["labels"]["name"] for secret in secrets}

    assert releases(op.namespace) == {"ignored", "by-hand", "neighbour", "adopted"}
    assert releases(elsewhere) == {"from-go"}
    assert tree.contexts("h") == [{"binding": "beforeDeleteHelm", "snapshots": {"maps": []}}]
    assert release_labels(op, "adopted")["addon-operator.io/operator-namespace"] == op.namespace

    op.configure(neighbourEnabled="true")
    until(lambda: "with the ConfigMap another" in statuses(op)["neighbour"]["message"], "the module fails")
    assert op.revisions("neighbour") == [(1, "deployed")]
