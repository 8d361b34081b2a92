"""The objects that hold data: each stays the same object for good, and is marked as kept while no module has it."""

from tests.harness import observing
from tests.harness.objects import Objects, claim, custom, deployment, having, owned_by
from tests.soak.modules import GROUPS

_COLLECTIONS = {
    "PersistentVolumeClaim": "/api/v1/persistentvolumeclaims",
    "Namespace": "/api/v1/namespaces",
    "CustomResourceDefinition": "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
}


class Data:
    def __init__(self, op, modules):
        self.op, self.modules = op, modules
        self.uids = {}  # by (kind, namespace, name)

    def add_widgets(self):
        """Another team's, which would go with their CRD."""
        for group in GROUPS:
            widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": group}}
            self.op.cluster.create(f"/apis/{group}/v1/namespaces/default/widgets", widget)

    def add_owned(self):
        """Gives each Deployment a claim, and each Machine one through a second Machine. No change may be under way."""
        for module in (module for module in self.modules if module.runs):
            live = Objects(self.op.cluster, module.namespace or self.op.namespace)
            for name in module.settings["data"]:
                if name.startswith("web-"):
                    _own(live, claim(f"of-{name}"), live.get(having(deployment(), name=name)))
                elif name.startswith("machine-"):
                    volume = _own(live, custom("Machine", f"volume-{name}"), live.get(custom("Machine", name)))
                    _own(live, claim(f"of-{name}"), volume)

    def _live(self):
        collections = [*_COLLECTIONS.items(), *(("Widget", f"/apis/{group}/v1/widgets") for group in GROUPS)]
        return {
            (kind, item["metadata"].get("namespace", ""), item["metadata"]["name"]): item["metadata"]
            for kind, path in collections
            for item in (self.op.cluster.get(path) or {}).get("items", [])
            if "deletionTimestamp" not in item["metadata"]
        }

    def losses(self):
        """Since the last call. This also sees a deletion that a killed API server had no time to log."""
        before, self.uids = self.uids, {key: metadata["uid"] for key, metadata in self._live().items()}
        return [f"{key} was deleted" for key, uid in before.items() if self.uids.get(key) != uid]

    def _rendered(self):
        for module in (module for module in self.modules if module.runs):
            for name in module.settings["data"] + module.crds:
                if name.startswith("claim-"):
                    yield "PersistentVolumeClaim", module.namespace or self.op.namespace, name
                elif name.startswith("set-"):
                    yield "PersistentVolumeClaim", module.namespace or self.op.namespace, f"data-{name}-0"
                elif name.startswith("space-"):
                    yield "Namespace", "", name
                elif name in GROUPS:
                    yield "CustomResourceDefinition", "", f"widgets.{name}"

    def differences(self):
        live, rendered = self._live(), set(self._rendered())
        status = observing.dumped(self.op, "/status.json")
        listed = {(kept["kind"], kept["namespace"] or "", kept["name"]) for kept in status["kept"]}
        yield from (f"{key} is missing" for key in rendered - live.keys())
        for key, metadata in live.items():
            labelled = "addon-operator.io/kept-from" in metadata.get("labels", {})
            if key in rendered and labelled:
                yield f"{key} is rendered, and labelled as kept"
            elif key not in rendered and key[2].startswith(("claim-", "space-", "data-set-")) and not labelled:
                yield f"{key} is not rendered, and not labelled as kept"
            elif labelled != (key in listed):
                yield f"{key} is {'' if labelled else 'not '}labelled as kept, and status says otherwise"


def _own(live, item, owner):
    item = owned_by(item, owner)
    return live.edit(item, metadata=item["metadata"]) if live.get(item) else live.create(item)
