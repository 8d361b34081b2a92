import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addon_operator.documents.jsonio import same
from addon_operator.documents.paths import leaves
from addon_operator.errors import InvalidInput
from addon_operator.values.overrides import parse_set

BASE = {"kept": {"a": 1, "list": [1, 2, {"b": 3}]}}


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
