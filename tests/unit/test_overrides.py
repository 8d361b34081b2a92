import base64
import json
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addon_operator.documents.jsonio import same
from addon_operator.documents.paths import leaves
from addon_operator.errors import InvalidInput
from addon_operator.values.overrides import parse_set

BASE = {"kept": {"a": 1, "list": [1, 2, {"b": 3}]}}
EXPRESSIONS = [
    "t.a=true,t.b=FALSE,t.c=0,t.d=-5,t.e=+5,t.f=007,t.g=1.5,t.h=1e3,t.i=y,t.j=,t.k=-05,t.l=99999999999999999999",
    r"text.a=x=y,text.b=a\,b,text.c\.d=e\\f,text.e=é [x] {y},text.f= 1,text.g=\{a},",
    r"lists.a={x,1,true,null},lists.b={},lists.c={a\,b,c\}},lists.d={a,}",
    "index[2]=c,index[0]=a,nested[1][1]=x,maps[0].a.b=1,maps[0].c={x},maps[1].d[0]=2",
    "kept.b=2,kept.list[1]=x,kept.list[2].c=4,kept.list[0].z=1",
    "twice=1,twice=2",
    "end=",
]


def test_agrees_with_helm(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: probe, version: 1.0.0}")
    (tmp_path / "templates" / "out.yaml").write_text("values: {{ toJson .Values | b64enc }}")
    command = ["helm", "template", tmp_path, "--values=-", *(f"--set={each}" for each in EXPRESSIONS)]
    output = subprocess.run(command, input=json.dumps(BASE), capture_output=True, text=True, check=True).stdout
    expected = json.loads(base64.b64decode(output.split()[-1]))
    result = parse_set(EXPRESSIONS, BASE)
    assert result == expected and same(result, expected)
    assert BASE == {"kept": {"a": 1, "list": [1, 2, {"b": 3}]}}


def test_null_overrides():
    assert parse_set(["kept.a=null"], BASE)["kept"]["a"] is None


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("a.b", "a.b has no value"),
        ("a,b=hunter2", "a has no value"),
        ("a..b=hunter2", "key is empty after a"),
        ("=hunter2", "key is empty"),
        ("a[x]=hunter2", "expected an index"),
        ("a[-1]=hunter2", "expected an index"),
        ("a[65537]=hunter2", "expected an index"),
        ("a[0]b=hunter2", "after the index"),
        ("a={hunter2", "must end with }"),
        ("kept.a.b=hunter2", "kept.a is an integer, not a map"),
        ("kept[0]=hunter2", "kept is a map, not a list"),
        ("a." * 300 + "a=hunter2", "200 levels"),
    ],
    ids=range(12),
)
def test_mistakes_name_the_key(expression, cause):
    with pytest.raises(InvalidInput, match=re.escape(cause)) as refused:
        parse_set([expression], BASE)
    assert "hunter2" not in str(refused.value)


words = st.text("ab.,=[]{}\\ é", min_size=1, max_size=5)
scalars = words | st.booleans() | st.none() | st.integers(-(2**63), 2**63 - 1)
trees = st.recursive(
    scalars | st.lists(scalars, min_size=1, max_size=3),
    lambda inner: st.dictionaries(words, inner, min_size=1),
    max_leaves=5,
)


def spelt(value):
    if isinstance(value, list):
        return "{" + ",".join(map(spelt, value)) + "}"
    return re.sub(r"([.,=\[\]{}\\])", r"\\\1", value) if isinstance(value, str) else json.dumps(value)


@settings(derandomize=True, database=None, deadline=None)
@given(st.dictionaries(words, trees, max_size=3))
def test_any_tree_can_be_spelt(tree):
    assignments = [f"{'.'.join(map(spelt, path))}={spelt(value)}" for path, value in leaves(tree)]
    assert same(parse_set(assignments, {}), tree) and same(parse_set([",".join(assignments)], {}), tree)
