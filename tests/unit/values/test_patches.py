import copy
import json
import subprocess
import sys

import pytest

from addon_operator.documents.jsonio import same
from addon_operator.errors import InvalidInput
from addon_operator.values.patches import apply_patch, parse_patch_file, route_operations


def op(name, path, *value):
    return {"op": name, "path": path} | {"from" if name in ("move", "copy") else "value": each for each in value}


@pytest.mark.parametrize(
    ("document", "operations", "result"),
    [
        ({"a": [1]}, [op("add", "/a/-", 3), op("add", "/a/1", 2), op("add", "/a/3", 4)], {"a": [1, 2, 3, 4]}),
        ({"a": [1]}, [op("add", "/a/0", 1)], {"a": [1, 1]}),
        ({}, [op("add", "/a~1b~01", None), op("add", "/", 1), op("add", "/-", 2)], {"a/b~1": None, "": 1, "-": 2}),
        ({"a": 1, "-": 1}, [op("replace", "/a", True), op("replace", "/-", 2)], {"a": True, "-": 2}),
        ({"a": None}, [op("test", "/a", None), op("remove", "/a")], {}),
        ([1, 2, 3], [op("move", "/2", "/0")], [2, 3, 1]),
        ({"a": {"b": 1}}, [op("move", "/a", "/a"), op("move", "", "/a")], {"b": 1}),
        ({"a": {}}, [op("add", "/a/x", 1), op("copy", "/b", "/a"), op("remove", "/b/x")], {"a": {"x": 1}, "b": {}}),
        ({"a": 1}, [op("copy", "/b", "")], {"a": 1, "b": {"a": 1}}),
        ({"a": 1}, [op("test", "/a", 1.0), op("replace", "", [])], []),
        (None, [op("add", "", {"a": []}), op("add", "/a/0", 1)], {"a": [1]}),
    ],
)
def test_operations_change_only_a_copy(document, operations, result):
    before = copy.deepcopy((document, operations))
    assert same(apply_patch(document, operations, "p"), result)
    assert same(list(before), [document, operations])


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (op("add", "/x/y/z", 1), r"\(add /x/y/z\): /x does not exist"),
        (op("remove", "/x"), "/x does not exist"),
        (op("replace", "/x", 1), "/x does not exist"),
        (op("copy", "/y", "/x"), r"\(copy /x to /y\)"),
        (op("test", "/one", True), "test failed"),
        (op("test", "/list", [True, 2]), "test failed"),
        (op("remove", "/list/01"), "not an index"),
        (op("remove", "/list/-1"), "not an index"),
        (op("remove", "/list/\u0661"), "not an index"),
        (op("remove", "/list/-"), "outside the list"),
        (op("add", "/list/3", 1), "outside the list"),
        (op("add", "/text/0", 1), "is a string"),
        (op("move", "/list/0", "/list"), "into itself"),
        (op("remove", ""), "whole document"),
        (op("add", "x", 1), "starts with /"),
        (op("add", "/~2", 1), "~0"),
        (op("add", "/x"), '"value" is missing'),
        (op("move", "/x"), '"from" is missing'),
        (op("add", 1, 1), "must be a string"),
        (op("Remove", "/x"), "did you mean 'remove'"),
        ({"op": [], "path": "/x"}, "must be one of"),
        ("add", "expected a map"),
    ],
)
def test_failures_name_the_operation_and_no_value(operation, cause):
    with pytest.raises(InvalidInput, match=f"^p: operation 2.*{cause}") as refused:
        apply_patch({"one": 1, "list": [1, 2], "text": "hunter2"}, [op("test", "/one", 1), operation], "p")
    assert "hunter2" not in str(refused.value)


def test_negative_indexes_count_from_the_end():
    operations = [op("add", "/-1", "z"), op("remove", "/-2"), op("replace", "/-2", "A")]
    assert apply_patch(["a", "b"], operations, "p", negative_indexes=True) == ["A", "z"]


def test_a_short_patch_cannot_grow_without_bound():
    with pytest.raises(InvalidInput, match="1,000,000 nodes"):
        apply_patch({"a": ["x" * 100_000]}, [op("copy", "/a/-", "/a")] * 60, "p")
    with pytest.raises(InvalidInput, match="200 levels"):
        apply_patch({}, [op("add", "/a" * depth, {}) for depth in range(1, 300)], "p")


def test_patch_file_is_a_stream():
    a, b, c = (op("remove", f"/{name}") for name in "abc")
    assert parse_patch_file(f"{json.dumps(a)}\nnull 1 {json.dumps([b, c])}[]".encode(), "p") == [a, b, c]
    assert parse_patch_file(b"", "p") == []
    with pytest.raises(InvalidInput, match="not valid JSON"):
        parse_patch_file(b"- op: add", "p")


def test_routing():
    own, public = op("move", "/app/a", "/app/b"), op("add", "/public/app", {})
    assert route_operations([own, public], "app", "p") == ([own], [public], {})
    own, flags = op("add", "/global/a", 1), [op("add", "/aEnabled", False), op("remove", "/bEnabledEnabled")]
    assert route_operations([own, public, *flags], "global", "p") == ([own], [public], {"a": False, "bEnabled": None})


@pytest.mark.parametrize(
    ("key", "operation"),
    [
        ("app", op("add", "/global/a", 1)),
        ("app", op("add", "/apple/a", 1)),
        ("app", op("add", "/appEnabled", True)),
        ("app", op("add", "/public", {})),
        ("app", op("add", "/public/other", {})),
        ("app", op("add", "", {})),
        ("app", op("move", "/app/a", "/global/a")),
        ("app", op("copy", "/public/app", "/app/a")),
        ("global", op("add", "/app/a", 1)),
        ("global", op("add", "/appEnabled", 1)),
        ("global", op("add", "/appEnabled/a", True)),
        ("global", op("add", "/Enabled", True)),
        ("global", op("move", "/appEnabled", "/global/a")),
    ],
)
def test_foreign_paths_are_refused(key, operation):
    with pytest.raises(InvalidInput, match="operation 1"):
        route_operations([operation], key, "p")


def command(patch, stdin):
    arguments = [sys.executable, "-m", "addon_operator", "jsonpatch", "apply", patch]
    return subprocess.run(arguments, input=stdin, capture_output=True, text=True)


def test_command_prints_the_result():
    done = command(json.dumps([op("add", "/list/-", 2**70)]), '{"list": ["é"]}')
    assert (done.returncode, json.loads(done.stdout)) == (0, {"list": ["é", 2**70]})


@pytest.mark.parametrize(
    ("patch", "stdin", "cause"),
    [
        (json.dumps(op("remove", "/a/b/c")), "{}", "(remove /a/b/c)"),
        ("patch.json", "{}", "expected a JSON operation"),
        ("[]", "", "stdin: expected one JSON value"),
    ],
)
def test_command_fails_with_a_message_and_no_output(patch, stdin, cause):
    done = command(patch, stdin)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr and "Traceback" not in done.stderr
