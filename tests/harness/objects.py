"""Manifests for tests' charts, and the live objects behind them."""

from tests.harness.tree import VALUES_TEMPLATE, crd, dump
from tests.harness.waiting import until

KEEP = "helm.sh/resource-policy"
KEPT_FROM = "addon-operator.io/kept-from"


def documents(*items):
    """A template of manifests and of pieces of text."""
    return "".join(f"---\n{item if isinstance(item, str) else dump(item)}\n" for item in items)


def chart(*items):
    """These beside the ConfigMap that shows the values."""
    return documents(VALUES_TEMPLATE, *items)


def when(condition, *items):
    return f"{{{{ if {condition} }}}}\n{documents(*items)}{{{{ end }}}}"


def manifest(api_version, kind, name, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def having(item, **metadata):
    return item | {"metadata": item["metadata"] | metadata}


def helm_hook(item, events):
    return having(item, annotations={"helm.sh/hook": events})


def owned_by(item, owner):
    """`owner` is a live object."""
    names = {key: owner["metadata"][key] for key in ("name", "uid")}
    return having(item, ownerReferences=[{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **names}])


def config_map(name, **data):
    return manifest("v1", "ConfigMap", name, data=data)


def claim(name="ledger", mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest("v1", "PersistentVolumeClaim", name, spec=spec)


def job(name, image="one"):
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}}
    return manifest("batch/v1", "Job", name, spec={"template": pod})


def deployment(label="web", **container):
    containers = [{"name": "main", "image": "one"} | container]
    pod = {"metadata": {"labels": {"app": label}}, "spec": {"containers": containers}}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": label}}, "template": pod}
    return manifest("apps/v1", "Deployment", "web", spec=spec)


def stateful_set(name="db", when_deleted="Retain", label="db"):
    """Its one claim is `data-NAME-0`."""
    item = having(deployment(label), name=name) | {"kind": "StatefulSet"}
    policy = {"whenDeleted": when_deleted}
    item["spec"] |= {"volumeClaimTemplates": [claim("data")], "persistentVolumeClaimRetentionPolicy": policy}
    return item


def secret(name="login", **texts):
    return manifest("v1", "Secret", name, stringData=texts)


def custom_kind(kind, scope="Namespaced"):
    """A CRD in the group `chains.example.com`."""
    definition = crd("chains.example.com", "v1")
    definition["metadata"]["name"] = f"{kind.lower()}s.chains.example.com"
    definition["spec"] |= {"scope": scope, "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    return definition


def custom(kind, name):
    return manifest("chains.example.com/v1", kind, name)


class Objects:
    """Finds each object by its manifest, in one namespace unless the manifest names another."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        self.widgets = crd(f"{namespace}.example.com", "v1")

    def widget(self, name, **spec):
        return manifest(f"{self.namespace}.example.com/v1", "Widget", name, spec=spec)

    def path(self, item):
        version, kind, metadata = item["apiVersion"], item["kind"], item["metadata"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if kind not in ("Namespace", "CustomResourceDefinition", "ClusterRole", "Tenant"):
            root += f"/namespaces/{metadata.get('namespace', self.namespace)}"
        return f"{root}/{kind.lower()}s/{metadata['name']}"

    def get(self, item):
        return self.cluster.get(self.path(item))

    def create(self, item):
        collection = self.path(item).rpartition("/")[0]
        until(lambda: self.cluster.get(collection, limit="1"), f"{item['kind']} is served")
        return self.cluster.create(collection, item)

    def edit(self, item, **patch):
        return self.cluster.patch(self.path(item), patch)

    def delete(self, item):
        """No controller runs that would take off a claim's finalizer."""
        self.cluster.delete(f"{self.path(item)}?propagationPolicy=Background")
        if item["kind"] == "PersistentVolumeClaim":
            self.edit(item, metadata={"finalizers": None})

    def uid(self, item):
        """None if it is gone or terminating."""
        metadata = (self.get(item) or {}).get("metadata", {})
        return None if "deletionTimestamp" in metadata else metadata.get("uid")

    def kept_from(self, item):
        return self.get(item)["metadata"].get("labels", {}).get(KEPT_FROM)
