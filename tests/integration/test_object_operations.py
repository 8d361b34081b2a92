import asyncio
import json

import pytest

from addon_operator.errors import OperatorError
from addon_operator.filters.pool import Filters
from addon_operator.hooks.outputs import operations
from addon_operator.kube.api import Connection, connect


class Maps:
    """The ConfigMaps of a fresh namespace, and operations on them."""

    def __init__(self, cluster):
        self.cluster, self.namespace = cluster, cluster.namespace()
        self.path = f"/api/v1/namespaces/{self.namespace}/configmaps"

    def put(self, name, **data):
        return self.cluster.create(self.path, {"metadata": {"name": name}, "data": data})

    def get(self, name):
        return self.cluster.get(f"{self.path}/{name}")

    def whole(self, operation, name, **metadata):
        metadata = {"name": name, "namespace": self.namespace, **metadata}
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"by": "hook"}}
        return {"operation": operation, "object": manifest}

    def on(self, operation, name, **fields):
        return {"operation": operation, "kind": "cm", "namespace": self.namespace, "name": name, **fields}


@pytest.fixture
def maps(cluster):
    return Maps(cluster)


@pytest.fixture
async def apply(proxy):
    async with connect(Connection(kubeconfig=str(proxy.kubeconfig))) as api, Filters() as filters:

        async def apply(*documents):
            parsed = operations.parse_operations("\n".join(map(json.dumps, documents)).encode(), "PATCH")
            await operations.apply_operations(parsed, api, filters, "PATCH")

        yield apply


async def test_creating(maps, apply):
    maps.put("kept", old="1")
    uid = maps.put("replaced", old="1")["metadata"]["uid"]
    await apply(
        maps.whole("Create", "a"),
        maps.whole("CreateIfNotExists", "b"),
        maps.whole("CreateOrUpdate", "c", resourceVersion="1"),
        maps.whole("CreateIfNotExists", "kept"),
        maps.whole("CreateOrUpdate", "replaced", resourceVersion="1"),
    )
    assert [maps.get(name)["data"] for name in ("a", "b", "c", "replaced")] == [{"by": "hook"}] * 4
    assert maps.get("kept")["data"] == {"old": "1"} and maps.get("replaced")["metadata"]["uid"] == uid


async def test_all_are_attempted_and_each_failure_is_named(maps, apply):
    maps.put("taken")
    with pytest.raises(OperatorError) as raised:
        await apply(
            maps.whole("Create", "taken"),
            maps.on("Delete", "a", kind="Nothing"),
            maps.on("MergePatch", "absent", mergePatch={"data": {}}),
            maps.whole("Create", "last"),
        )
    assert str(raised.value).startswith(f"PATCH: operation[0], Create ConfigMap {maps.namespace}/taken: ")
    assert all(text in str(raised.value) for text in ("already exists", "no kind Nothing", "operation[2]"))
    assert maps.get("last")


async def test_no_namespace_is_assumed(maps, apply, proxy):
    with pytest.raises(OperatorError, match="no namespace is given"):
        await apply(maps.whole("Create", "a", namespace=None))
    await apply(maps.on("DeleteInBackground", "a", namespace=None))
    assert not proxy.seen(path="configmaps")


async def test_patches(maps, apply):
    maps.put("a", one="1", two="2", three="3")
    await apply(
        maps.on("MergePatch", "a", mergePatch={"data": {"one": None}}),
        maps.on("JSONPatch", "a", jsonPatch=[{"op": "remove", "path": "/data/two"}]),
        maps.on("JQPatch", "a", jqFilter='.data.three += "!"'),
    )
    assert maps.get("a")["data"] == {"three": "3!"}


async def test_missing_objects_may_be_ignored(maps, apply):
    bodies = {"mergePatch": {"a": 1}, "jsonPatch": [{"op": "remove", "path": "/a"}], "jqFilter": "."}
    for operation in ("MergePatch", "JSONPatch", "JQPatch"):
        await apply(maps.on(operation, "absent", ignoreMissingObject=True, **bodies))
        with pytest.raises(OperatorError, match="not found"):
            await apply(maps.on(operation, "absent", **bodies))


async def test_subresources_of_a_cluster_wide_object(cluster, apply):
    name = cluster.namespace()
    target = {"kind": "Namespace", "name": name}
    condition = {"type": "Seen", "status": "True"}
    await apply(
        {
            "operation": "MergePatch",
            **target,
            "subresource": "/status",
            "mergePatch": {"status": {"conditions": [condition]}},
        },
        {"operation": "JQPatch", **target, "subresource": "status", "jqFilter": '.status.conditions[0].reason = "Jq"'},
    )
    (found,) = cluster.get(f"/api/v1/namespaces/{name}")["status"]["conditions"]
    assert (found["type"], found["reason"]) == ("Seen", "Jq")


async def test_a_filter_that_changes_nothing_writes_nothing(maps, apply, proxy):
    maps.put("a", one="1")
    await apply(maps.on("JQPatch", "a", jqFilter='.data.one = "1"'))
    assert not proxy.seen(method="PUT")


@pytest.mark.parametrize(
    ("program", "problem"),
    [(".data", "whole object"), ("., .", "whole object"), ("(", "does not compile"), ('.metadata.name = "b"', "name")],
)
async def test_a_wrong_filter_changes_no_object(maps, apply, program, problem):
    before = [maps.put("a", one="1"), maps.put("b", two="2")]
    with pytest.raises(OperatorError, match=problem):
        await apply(maps.on("JQPatch", "a", jqFilter=program))
    assert [maps.get("a"), maps.get("b")] == before


async def test_conflicts_are_retried(maps, apply, proxy):
    maps.put("a")
    for document in (maps.whole("CreateOrUpdate", "a"), maps.on("JQPatch", "a", jqFilter='.data.by += "!"')):
        proxy.fail(409, method="PUT", times=2)
        await apply(document)
    assert maps.get("a")["data"] == {"by": "hook!"} and len(proxy.seen(method="PUT")) == 6


async def test_deletions_that_do_not_wait(maps, apply):
    maps.put("a")
    maps.put("b")
    await apply(maps.on("DeleteInBackground", "a"), maps.on("DeleteNonCascading", "b"), maps.on("Delete", "absent"))
    # No garbage collector runs here, so the finalizer that it would act on stays.
    assert not maps.get("a") and maps.get("b")["metadata"]["finalizers"] == ["orphan"]


@pytest.mark.parametrize("recreated", [False, True])
async def test_delete_waits_until_the_object_is_gone(maps, apply, recreated):
    maps.put("a")
    deleting = asyncio.create_task(apply(maps.on("Delete", "a")))
    while not deleting.done() and "finalizers" not in maps.get("a")["metadata"]:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    assert not deleting.done()
    maps.cluster.patch(f"{maps.path}/a", {"metadata": {"finalizers": None}})
    if recreated:
        maps.put("a")
    await deleting
    assert bool(maps.get("a")) is recreated


async def test_delete_gives_up_and_names_the_finalizers(maps, apply, monkeypatch):
    monkeypatch.setattr(operations, "DELETION_SECONDS", 0.2)
    maps.put("a")
    with pytest.raises(OperatorError, match=r"still there after 0\.2s \(finalizers: foregroundDeletion\)"):
        await apply(maps.on("Delete", "a"))


@pytest.mark.parametrize("method", ["POST", "PATCH", "PUT"])
async def test_a_write_that_is_not_safe_to_repeat_is_not_sent_again_when_in_doubt(maps, apply, proxy, method):
    maps.put("a", count="")
    document = {
        "POST": maps.whole("Create", "", generateName="made-"),
        "PATCH": maps.on("JSONPatch", "a", jsonPatch=[{"op": "move", "from": "/data/count", "path": "/data/moved"}]),
        "PUT": maps.on("JQPatch", "a", jqFilter='.data.count += "I"'),
    }[method]
    proxy.fail(429, method=method, times=1)
    proxy.drop(delivered=True, method=method, times=1)
    with pytest.raises(OperatorError, match="it may have worked, so it is not sent again"):
        await apply(document)
    assert len(proxy.seen(method=method)) == 2


async def test_a_write_that_is_safe_to_repeat_is_sent_again(maps, apply, proxy):
    maps.put("a")
    for method in ("PATCH", "PUT"):
        proxy.drop(delivered=True, method=method, times=1)
    await apply(maps.whole("CreateOrUpdate", "a"), maps.on("MergePatch", "a", mergePatch={"data": {"b": "1"}}))
    assert maps.get("a")["data"] == {"by": "hook", "b": "1"}
