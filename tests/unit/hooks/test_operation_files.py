import json

import pytest

from addon_operator.errors import InvalidInput
from addon_operator.hooks.outputs.operation_files import parse_operations

TARGET = {"kind": "Pod", "namespace": "web", "name": "a"}
MANIFEST = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "web", "name": "a"}}


def parse(*documents):
    return parse_operations("".join(map(json.dumps, documents)).encode(), "PATCH")


def test_empty_file():
    assert parse_operations(b" \n", "PATCH") == []


def test_json_stream_with_unknown_keys():
    documents = [{"operation": "Create", "object": MANIFEST, "note": 1}, {"operation": "Delete", **TARGET}]
    operations = parse(*documents)
    assert [str(operation) for operation in operations] == ["Create Pod web/a", "Delete Pod web/a"]
    assert [operation.document for operation in operations] == documents


def test_yaml_documents():
    text = """
---
operation: MergePatch
kind: Pod
name: a
subresource: /status
ignoreMissingObject: yes
mergePatch: {data: {on: no, gone: null}}
---
---
{"operation": "Delete", "kind": "Pod", "name": "b", "subresource": "status"}
"""
    patch, deletion = parse_operations(text.encode(), "PATCH")
    assert (patch.body, patch.subresource, patch.ignore_missing) == (
        {"data": {"on": "no", "gone": None}},
        "status",
        True,
    )
    assert (deletion.name, deletion.subresource) == ("b", "")


def test_bodies_may_be_text():
    operations = parse(
        {"operation": "Create", "object": json.dumps(MANIFEST, indent="\t")},
        {"operation": "MergePatch", **TARGET, "mergePatch": "a: 1"},
        {"operation": "JSONPatch", **TARGET, "jsonPatch": "- {op: remove, path: /a}"},
    )
    assert [operation.body for operation in operations] == [MANIFEST, {"a": 1}, [{"op": "remove", "path": "/a"}]]


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ([], "is a list"),
        (TARGET, "operation: is required"),
        ({"operation": "Apply"}, "operation: must be one of Create"),
        ({"operation": "Create"}, "object: is required"),
        ({"operation": "Create", "object": "a: [b"}, "object: line"),
        ({"operation": "Create", "object": "{}"}, "object: must be a map"),
        ({"operation": "Create", "object": MANIFEST | {"kind": None}}, "object.kind: is required"),
        ({"operation": "Create", "object": MANIFEST | {"metadata": {}}}, "metadata.name: is required"),
        ({"operation": "Delete", **TARGET, "name": ""}, "name: cannot be empty"),
        ({"operation": "Delete", "name": "a"}, "kind: is required"),
        ({"operation": "MergePatch", **TARGET, "mergePatch": {}}, "mergePatch: cannot be empty"),
        ({"operation": "JSONPatch", **TARGET, "jsonPatch": {"op": "add"}}, "jsonPatch: must be a list"),
        ({"operation": "JSONPatch", **TARGET, "jsonPatch": [{"op": "add", "path": "/a"}]}, "value: is required"),
        ({"operation": "JQPatch", **TARGET}, "jqFilter: is required"),
    ],
)
def test_one_invalid_document_rejects_the_file(document, problem):
    with pytest.raises(InvalidInput, match=rf"^PATCH: operation\[1\].*{problem}"):
        parse({"operation": "Delete", **TARGET}, document)


@pytest.mark.parametrize(("data", "problem"), [(b'{"a": 1}\n{"b": ', "not valid JSON"), (b"a: 1\na: 2", "twice|dupl")])
def test_a_syntax_error_has_its_line(data, problem):
    with pytest.raises(InvalidInput, match=f"^PATCH:2: .*({problem})"):
        parse_operations(data, "PATCH")
