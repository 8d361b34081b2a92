"""What the operator remembers from one start to the next."""

from tests.harness import add, patch_values, until
from tests.harness.objects import Objects, chart, claim
from tests.harness.observing import dumped, is_idle, metric
from tests.harness.releasing import reaches


def restart(op):
    until(lambda: is_idle(op), "it is idle")
    assert op.stop() == 0
    op.start()


def test_a_module_whose_flag_vanishes_is_held_and_its_claim_is_listed_until_it_goes(op, tree):
    live = Objects(op.cluster, op.namespace)
    tree.module("010-app", enabled=False, template=chart(claim()))
    op.configure(appEnabled="true", app={"x": 1})
    op.start()
    uid = live.uid(claim())

    op.configure(appEnabled=None, app={"x": 2})
    reaches(op, "app", "Paused", "ConfigMap")
    restart(op)
    assert reaches(op, "app", "Paused", "ConfigMap")["reason"] == "Held" and metric(op, "module_held", module="app")
    assert (op.revisions("app"), op.value("app", "app.x")) == ([(1, "deployed")], 1)

    def kept():
        return dumped(op, "/status.json")["kept"]

    op.configure(appEnabled="false")
    reaches(op, "app", "Disabled")
    assert (op.revisions("app"), op.configmap("app"), live.uid(claim())) == ([], None, uid)
    assert any("ledger" in record["msg"] for record in op.records("warn"))
    until(lambda: "ledger" in str(op.cluster.get(f"/api/v1/namespaces/{op.namespace}/events")), "an Event names it")
    restart(op)
    assert kept() == [{"module": "app", "kind": "PersistentVolumeClaim", "namespace": op.namespace, "name": "ledger"}]
    assert "ledger" in op.ask("status") and metric(op, "kept_objects", module="app") == 1
    live.delete(claim())
    until(lambda: not kept(), "status forgets it")


def test_what_events_had_set_returns_until_it_is_forgotten(op, tree):
    on_event = [op.watch(executeHookOnSynchronization=False)]
    app = tree.module("010-app", {"list": ["static"]})
    tree.module("020-late", enabled=False)
    tree.hook(app, "start", patch_values(add("/app/list/-", "appended"), add("/app/by", "start")), onStartup=1)
    tree.hook(app, "event", patch_values(add("/app/by", "event")), kubernetes=on_event)
    tree.hook(None, "enable", patch_values(add("/lateEnabled", True), add("/global/seen", 1)), kubernetes=on_event)
    op.start()
    op.put("signal", labels={"watch": "maps"})
    values = {"global": {"seen": 1}, "app": {"list": ["static", "appended"], "by": "event"}}
    until(lambda: op.helm_values("app") == values and op.deployed("late") and is_idle(op), "the event has had effect")
    before = op.revisions("app"), op.revisions("late")

    restart(op)
    assert (op.revisions("app"), op.revisions("late")) == before and op.helm_values("app") == values
    assert op.phases() == {"app": "Ready", "late": "Ready"} and len(tree.runs("event")) == 1

    op.ask("module", "reconcile", "app", "--forget")
    restart(op)
    assert op.value("app", "app") == {"list": ["static", "appended"], "by": "start"}
