import pytest

from addon_operator.documents import jsonio
from addon_operator.errors import InvalidInput


@pytest.mark.parametrize("number", [2**53 + 1, 2**64 - 1, 2**64, -(2**63) - 1, 10**40 + 1])
def test_integers_stay_exact(number):
    text = f'{{"a":[{number}],"b":"é"}}'.encode()
    assert jsonio.loads(text) == {"a": [number], "b": "é"}
    assert jsonio.dumps({"b": "é", "a": [number]}) == text
    assert jsonio.load_stream(text, "f") == [{"a": [number], "b": "é"}]


@pytest.mark.parametrize(
    "text", ["", "{", "NaN", "[-Infinity]", "1e999", "1 2", b'"\xff"', "[" * 100_000], ids=range(8)
)
def test_bad_text_is_a_value_error(text):
    with pytest.raises(ValueError):
        jsonio.loads(text)


def test_half_a_surrogate_pair_is_replaced():
    text = rb'{"\ud800": ["a\udfffb", "\ud83d\ude00"]}'
    expected = {"\ufffd": ["a\ufffdb", "😀"]}
    assert jsonio.loads(text) == jsonio.load_stream(text, "f")[0] == expected
    assert jsonio.dumps("\ud800") == '"\ufffd"'.encode()


def test_stream_of_values():
    data = b'\xef\xbb\xbf{"a": 2.0}[1.5]\r\n null "x"\n'
    assert jsonio.dumps(jsonio.load_stream(data, "f")) == b'[{"a":2},[1.5],null,"x"]'
    assert jsonio.load_stream(b" \n", "f") == []


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (b'{}\n{"a": }', 2, "not valid JSON"),
        (b"{}\n\n[NaN]", 3, "NaN"),
        (b'{}\n"\xff"', 2, "UTF-8"),
        (b"[" * 201 + b"]" * 201, 1, "200 levels"),
        (b"[" * 1_000_000, 1, "200 levels"),
        (b"1" * 5000, 1, "too long"),
    ],
    ids=range(6),
)
def test_stream_errors_name_the_line(data, line, cause):
    with pytest.raises(InvalidInput, match=cause) as refused:
        jsonio.load_stream(data, "patch.json")
    assert (refused.value.source, refused.value.line) == ("patch.json", line)


def test_nesting_up_to_the_limit_is_accepted():
    text = b"[" * 199 + b"[],[]" + b"]" * 199
    assert jsonio.dumps(jsonio.load_stream(text, "f")[0]) == text


def test_for_helm_escapes_only_what_yaml_cannot_hold():
    assert jsonio.for_helm("😀é\x7f\x85\u2028") == '"😀é\\u007f\\u0085\\u2028"'.encode()


def test_same_is_json_equality():
    assert jsonio.same({"a": [1, None]}, {"a": [1.0, None]})
    assert not jsonio.same({"a": [1]}, {"a": [True]})
    assert not jsonio.same(0, False)
    assert not jsonio.same({"a": None}, {})
