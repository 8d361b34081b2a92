"""The whole operator behind an API server that misbehaves. kopf's watches must recover just as the hooks' do."""

import itertools
import re
import time
from collections import defaultdict
from functools import partial

import pytest

from tests.harness import holds, patch_from_context, until

OPERATOR = "addon-operator"  # its user agent; helm has another
KOPF, HOOKS = r"/configmaps\?.*fieldSelector=metadata.name", r"/configmaps\?.*labelSelector=watch"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


class App:
    """A module that shows, in its release, the last edit of its config values and the last change of an object."""

    def __init__(self, op, proxy):
        self.op, self.proxy, self.serial = op, proxy, 0
        seen = patch_from_context("/app/seen", ".snapshots.maps[0].filterResult")
        folder = op.tree.module("010-app")
        op.tree.hook(folder, "watch", seen, kubernetes=[op.watch(jqFilter=".data.n", includeSnapshotsFrom=["maps"])])
        op.env["KUBECONFIG"] = str(proxy.kubeconfig)
        self.change()

    def change(self):
        self.serial += 1
        self.op.configure(app={"n": self.serial})
        self.op.put("watched", labels={"watch": "maps"}, n=str(self.serial))

    def catches_up(self, timeout=60):
        self.op.becomes("app", "app", {"n": self.serial, "seen": str(self.serial)}, timeout)

    def recovers(self):
        """The timer reads 15 s after the last read, so only a watch can bring the second edit in time."""
        self.proxy.clear()
        for path in (KOPF, HOOKS):
            until(lambda path=path: any(not r.faulted for r in self.proxy.open_watches(path)), f"{path} is open", 60)
        self.catches_up()
        self.op.configure(app={"n": 0})
        self.op.becomes("app", "app.n", 0)
        self.change()
        self.catches_up(12)

    def lost_no_event(self):
        tree = self.op.tree
        assert len(tree.contexts("watch", type="Synchronization")) == 1
        seen = [int(context["filterResult"]) for context in tree.contexts("watch", type="Event")]
        assert seen == list(range(seen[0], self.serial + 1))
        assert self.op.http("/healthz") is not None
        assert not [record for record in self.op.records() if re.search("internal error|kopf|Bearer", str(record))]


@pytest.fixture
def app(op, proxy):
    return App(op, proxy)


def refused_watches(proxy, since):
    """When each watch, or the listing before it, was tried."""
    times = defaultdict(list)
    for request in proxy.seen(agent=OPERATOR):
        if request.faulted and request.at > since and (request.watch or "fieldSelector" in request.path):
            times[request.path.partition("?")[0], *re.findall(r"Selector=([^&]*)", request.path)].append(request.at)
    return times


def test_refusals_are_waited_out_with_growing_pauses(op, proxy, app):
    op.cluster.create(op.secrets, {"metadata": {"name": "addon-operator"}, "stringData": {"global": "token: kept"}})
    proxy.garble(403, path="/secrets/addon-operator", times=1)
    for fault in (proxy.drop, proxy.garble, partial(proxy.fail, 500), partial(proxy.fail, 429, retry_after=1)):
        fault(agent=OPERATOR, times=3)
    op.start()
    assert op.value("app", "global.token") == "kept" and op.tree.runs()[0].values["global"]["token"] == "kept"
    app.recovers()

    faults = {  # with the least pause that each asks for
        "429": (lambda: proxy.fail(429, retry_after=2), 2),
        "503": (lambda: proxy.fail(503, retry_after=2), 2),
        "a gateway's 404": (lambda: proxy.garble(404), 0),
        "401": (lambda: proxy.fail(401), 0),
        "a page of HTML": (lambda: proxy.garble(200), 0),
        "410": (proxy.expire, 0),
    }
    for name, (fault, pause) in faults.items():
        since = time.monotonic()
        fault()
        proxy.expire_watches(KOPF)  # so that it lists
        proxy.drop_watches()
        app.change()
        holds(lambda: op.http("/healthz") is not None, f"the operator outlasts {name}", 2.2)
        until(
            lambda since=since: any(r.faulted and r.at > since for r in proxy.seen(path=KOPF)), f"kopf has met {name}"
        )
        for watch, times in refused_watches(proxy, since).items():
            assert len(times) < 15, f"{watch} does not back off from {name}"
            assert all(b - a >= pause for a, b in itertools.pairwise(times)), (
                f"{watch} ignores the {name}'s Retry-After"
            )
        app.recovers()
    app.lost_no_event()
    assert len(op.records("warn")) < 15, "an outage must not flood the log"


def test_the_server_is_away_at_start_and_later_and_the_token_rotates(op, cluster, proxy, app):
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": op.namespace} for name in ("old", "new")]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    binding = {"metadata": {"name": op.namespace}, "roleRef": role, "subjects": subjects}
    cluster.create(f"{RBAC}/clusterrolebindings", binding)
    old, new = (cluster.account_token(op.namespace, name) for name in ("old", "new"))
    away = proxy.drop()
    op.start(wait=False, KUBECONFIG=proxy.kubeconfig_for(old, "rotating"))
    until(lambda: away.hits > 12, "the operator has tried several times")
    assert op.http("/healthz") is not None and op.http("/readyz") is None
    proxy.clear()
    op.converged()
    app.recovers()

    cluster.kill_apiserver()
    cluster.start_apiserver()
    app.change()
    app.recovers()

    proxy.fail(401, token=old)
    proxy.drop_watches()
    app.change()
    until(lambda: proxy.seen(path=KOPF)[-1].status == 401, "kopf is refused")
    proxy.kubeconfig_for(new, "rotating")
    until(lambda: any(request.token == new for request in proxy.open_watches(KOPF)), "kopf has the new token")
    app.catches_up()
    app.recovers()
    app.lost_no_event()


def test_silent_connections_are_replaced(op, proxy, app):
    op.start()
    app.recovers()
    assert proxy.stall_watches() >= 3
    silent = proxy.stall(agent=OPERATOR, method="GET", path="/configmaps/addon-operator", times=1)
    app.change()
    app.catches_up(70)
    app.recovers()
    assert silent.hits
    app.lost_no_event()


def test_a_watch_that_dies_of_an_internal_error_starts_again(op, proxy, app):
    """Nonsense that is valid JSON stands in for a bug."""
    op.start()
    app.recovers()
    for path in (KOPF, HOOKS):
        proxy.fail(200, {"items": [7], "metadata": {}}, path=path, watch=False, times=1)
    proxy.expire_watches()
    until(lambda: len(op.records("error")) == 2, "both watches have died")
    assert all("starts again" in record["msg"] for record in op.records("error"))
    app.change()
    app.recovers()


def test_rights_in_one_namespace_are_enough(op, cluster, proxy, app):
    """With no right to Secrets, Events, Leases or ModuleConfigs there, either."""
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]
    cluster.create(f"{RBAC}/namespaces/{op.namespace}/roles", {"metadata": {"name": "op"}, "rules": rules})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "op"}
    subjects = [{"kind": "ServiceAccount", "name": "op", "namespace": op.namespace}]
    binding = {"metadata": {"name": "op"}, "roleRef": role, "subjects": subjects}
    cluster.create(f"{RBAC}/namespaces/{op.namespace}/rolebindings", binding)
    op.start(KUBECONFIG=proxy.kubeconfig_for(cluster.account_token(op.namespace, "op"), "op"), HELM_DRIVER="configmap")
    app.recovers()
    cluster.delete(f"{op.configmaps}/app")
    app.catches_up()
    op.configure(appEnabled="false")
    until(lambda: op.phases() == {"app": "Disabled"} and not op.configmap("app"), "the module is removed")

    warnings = [record["msg"] for record in op.records("warn") if "is absent" not in record["msg"]]
    subjects = "Secret addon-operator", "remembered", "ModuleConfig", "namespaces", "Lease", "Events"
    counts = [sum(subject in warning for warning in warnings) for subject in subjects]
    assert (counts, len(warnings), op.records("error")) == ([1] * 6, 6, []), warnings
