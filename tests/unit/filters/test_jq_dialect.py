"""Filters on which plain libjq and gojq disagree, or might. Each answer is that of gojq 0.12.17."""

import pytest

from addon_operator.documents import jsonio
from addon_operator.filters.pool import FilterError, Filters
from addon_operator.hooks.snapshots import item_of

OBJECT = b'{"z": 1, "a": {"y": "2", "b": "3"}, "big": 9007199254740993, "huge": 100000000000000000001}'
ANSWERS = {
    "empty": "null",
    ".z, .a.y": '[1,"2"]',
    "1, halt, 2": "1",
    "[.a[]]": '["3","2"]',
    "{b: 1, a: 2}": '{"a":2,"b":1}',
    "{b: 1, a: 2} | to_entries | map(.key)": '["a","b"]',
    '{b: "x", a: "y"} | map(.), add, join(",")': '[["y","x"],"yx","y,x"]',
    '{b: 1, a: 2} | with_entries(.key = "k")': '{"k":1}',
    "{b: 1, a: 2} | [paths], [paths(. > 0)], first(tostream)": '[[["a"],["b"]],[["a"],["b"]],[["a"],2]]',
    r'{b: 1, a: [{d: 1, c: 2}]} | [tojson, tostring, @json, "\(.)", (@base64 | @base64d)] | unique': (
        r'["{\"a\":[{\"c\":2,\"d\":1}],\"b\":1}"]'
    ),
    ".big, .huge, (.big | tostring) # a comment": '[9007199254740993,100000000000000000001,"9007199254740993"]',
    "1.0, 1e3, 1.50, 1e17, 6 / 2": "[1,1000,1.5,100000000000000000,3]",
    '[1.0, 1e3, ("1.50" | tonumber)] | map(tostring), join(" ")': '[["1","1000","1.5"],"1 1000 1.5"]',
    '"" | split(",")': '[""]',
    '"ab" | ltrimstr("a"), rtrimstr("x")': '["b","ab"]',
    r'"YQ", "YW\nJj\n" | @base64d': '["a","abc"]',
    '"v1.2" | capture("(?P<major>[0-9]+)").major, sub("(?P<n>2)"; "<" + .n + ">")': '["1","v1.<2>"]',
    r'"a\n" | test("a$"), test("(?m)a$"), ("a$" | test("a\\$"))': "[false,true,true]",
    r'"a\n\n" | gsub("\n$"; "")': r'"a\n"',
    '"a1b" | [match("[a-z]"; "g").offset], [scan("[a-z]")], [splits("1")], split("1"; null)': (
        '[[0,2],["a","b"],["a","b"],["a","b"]]'
    ),
    '"2024-03-01T10:20:30" + ("Z", "+02:00", "-0230") | fromdate': "[1709288430,1709281230,1709297430]",
    '"2024-03-01T10:20:30.250Z" | strptime("%Y-%m-%dT%H:%M:%S.%f%z") | mktime': "1709288430.25",
    '1.5 | strftime("%S.%f %Z %%Z")': '"01.500000 UTC %Z"',
    "$ENV, env": "[{},{}]",
    "def map(f): 7; map(.)": "7",
}
FAILURES = ['1 | ltrimstr("a")', '"stop" | halt_error', "input", '"2024-03-01T10:20:30.5Z" | fromdate']


async def test_answers():
    document = jsonio.dumps(jsonio.loads(OBJECT))
    async with Filters() as filters:
        found = {program: (await filters.apply(program, [document]))[0] for program in ANSWERS}
    assert found == {program: answer.encode() for program, answer in ANSWERS.items()}


@pytest.mark.parametrize("program", FAILURES)
async def test_failures(program):
    async with Filters() as filters:
        with pytest.raises(FilterError, match="failed"):
            await filters.apply_one(program, None)


async def test_maps_are_walked_in_sorted_order_whoever_asks():
    object = {"metadata": {"name": "a"}, "data": {"y": "2", "b": "3"}}
    async with Filters() as filters:
        assert await filters.apply("[.data[]]", [item_of(object).object]) == [b'["3","2"]']
        assert await filters.apply_one("[.data[]]", object) == ["3", "2"]
