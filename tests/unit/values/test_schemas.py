import logging
from pathlib import Path

import pytest

from addon_operator.documents import yamlio
from addon_operator.errors import InvalidInput, each_problem
from addon_operator.values.schema.formats import fits_format
from addon_operator.values.schema.schemas import compile_schemas
from addon_operator.values.sections import CONFIG_MAP, SECRET, Layer, Section


def section(config=None, values=None, static=None, key="app", **others):
    files = {"config-values.yaml": config, "values.yaml": values} | {f"{name}.yaml": s for name, s in others.items()}

    def read(path):
        if path.name not in files:
            raise FileNotFoundError(2, "No such file")
        content = files[path.name]
        return (content if isinstance(content, str) else yamlio.dump(content)).encode()

    paths = (None if files[name] is None else Path("openapi", name) for name in ("config-values.yaml", "values.yaml"))
    return Section(key, (Layer("values.yaml", static or {}),), compile_schemas(*paths, read))


def problems(check, *arguments):
    try:
        check(*arguments)
    except InvalidInput as error:
        return [problem.problem for problem in each_problem(error)]
    return []


def refusals(app, config):
    return problems(app.check_config, [Layer(CONFIG_MAP, config)])


def add(path, value):
    return [{"op": "add", "path": path, "value": value}]


@pytest.mark.parametrize(
    ("schema", "good", "bad", "problem"),
    [
        ("{type: integer}", 2.0, "hunter2", ": expected an integer, found a string"),
        ("{type: integer}", 2**70, True, ": expected an integer, found a boolean"),
        ("{type: [string, 'null']}", None, 1, ": expected a string or null, found an integer"),
        ("{type: string}", "", None, ": expected a string, found null"),
        ("{type: string, enum: [a], nullable: true}", None, "hunter2", ': expected one of "a"'),
        ("{enum: [1]}", 1.0, True, ": expected one of 1"),
        ("{minimum: 1, exclusiveMinimum: true}", 2, 1, ": expected more than 1"),
        ("{maximum: 1}", 1, 2, ": expected at most 1"),
        ("{multipleOf: 0.1}", 0.3, 0.35, ": expected a multiple of 0.1"),
        ("{minLength: 8}", "é" * 8, "hunter2", ": expected at least 8 characters"),
        (r"{pattern: '^\p{L}+$'}", "Größe", "hunter2", r": expected a string that matches the pattern ^\p{L}+$"),
        ("{pattern: '^[[:alpha:]]+$'}", "ab", "ab\n", ": expected a string that matches the pattern ^[[:alpha:]]+$"),
        ("{pattern: '^(a+)+$'}", "aa", "a" * 99 + "!", ": expected a string that matches the pattern ^(a+)+$"),
        ("{format: ipv4}", 5, "hunter2", ": expected a string in the format ipv4"),
        ("{uniqueItems: true}", [1, True], ["hunter2"] * 2, ": expected items that all differ"),
        ("{items: {type: object}}", [{}], [{}, {"b": 1}], "[1].b: is not a key that the schema allows"),
        (
            "{items: [{}], additionalItems: false}",
            [1],
            [1, "hunter2"],
            ": expected no more items than the schema lists",
        ),
        (
            "{properties: {size: {}}}",
            {},
            {"sise": 1},
            ".sise: is not a key that the schema allows; did you mean 'size'?",
        ),
        ("{required: [b], properties: {b: {}}}", {"b": None}, {}, ".b: is required"),
        ("{additionalProperties: {type: integer}}", {"b": 1}, {"b": []}, ".b: expected an integer, found a list"),
        (
            r"{patternProperties: {'^\pL$': {}}}",
            {"é": {"open": 1}},
            {"1": 1},
            ".1: is not a key that the schema allows",
        ),
        ("{dependencies: {b: [c]}, additionalProperties: true}", {"c": 1}, {"b": 1}, ".c: is required with b"),
        ("{not: {type: string}}", 1, "hunter2", ": expected a value that the schema under `not` refuses"),
        (
            "{oneOf: [{minimum: 1}, {minimum: 2}]}",
            1,
            2,
            ": fits several alternatives of oneOf, and must fit exactly one",
        ),
        (
            "{anyOf: [{type: integer}, {enum: [a]}]}",
            "a",
            "hunter2",
            ': fits no alternative of anyOf (expected an integer, found a string; expected one of "a")',
        ),
    ],
)
def test_errors_give_the_path_and_what_was_expected(schema, good, bad, problem):
    app = section(f"$schema: http://json-schema.org/draft-07/schema#\nproperties: {{a: {schema}}}")
    assert refusals(app, {"a": good}) == []
    assert refusals(app, {"a": bad}) == [f"app.a{problem}"]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date-time", "2024-02-29T10:00:00.5+01:00", "2023-02-29T10:00:00Z"),
        ("date", "2024-01-01", "20240101"),
        ("duration", "1h30m", "90"),
        ("duration", "3 days", "soon"),
        ("email", "Ann <a.b+c@example.com>", "a@b@c"),
        ("hostname", "a-1.example.com", "-a.example.com"),
        ("ipv4", "10.0.0.1", "10.0.0.256"),
        ("ipv6", "fe80::1", "10.0.0.1"),
        ("cidr", "10.0.0.1/8", "10.0.0.0"),
        ("mac", "00:1a:2b:3c:4d:5e", "00:1a-2b:3c:4d:5e"),
        ("uri", "https://[::1]:8443/a?b", "example.com/a"),
        ("uri", "/healthz", "http://host:port"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
        ("uuid4", "123e4567-e89b-42d3-a456-426614174000", "123e4567-e89b-12d3-a456-426614174000"),
        ("byte", "aGk=", "aGk"),
        ("hexcolor", "#fA0", "#fa"),
        ("rgbcolor", "rgb(0, 128,255)", "rgb(0,0,256)"),
        ("isbn", "0-306-40615-2", "978-0-306-40615-8"),
        ("creditcard", "4111 1111 1111 1111", "4111 1111 1111 1112"),
    ],
)
def test_formats(name, good, bad):
    assert fits_format(name, good) and not fits_format(name, bad) and fits_format(f"unknown-{name}", bad)


def test_closing_stops_at_a_property_that_decides_for_itself_and_at_combinators():
    app = section("""
        definitions: {thing: {type: object}}
        properties:
          closed: {$ref: "#/definitions/thing"}
          open: {additionalProperties: true, properties: {inner: {$ref: "#/definitions/thing"}}}
          mixed: {properties: {a: {}}, allOf: [{$ref: "#/definitions/thing"}]}
    """)
    assert refusals(app, {"open": {"inner": {"x": 1}}, "mixed": {"a": 1}}) == []
    assert [text.split(":")[0] for text in refusals(app, {"closed": {"x": 1}, "y": 1})] == ["app.y", "app.closed.x"]


def test_defaults_lie_between_the_layers():
    item = "{items: {properties: {port: {default: 80}}}}"
    config = f"""properties:
      static: {{default: schema}}
      tls: {{default: {{}}, properties: {{mode: {{default: auto}}}}}}
      absent: {{properties: {{a: {{default: 1}}}}}}
      nothing: {{default: null}}
      hosts: {item}
    """
    app = section(config, f"properties: {{late: {item}, own: {{default: false}}}}", static={"static": None})
    app = app.with_config([Layer(CONFIG_MAP, {"hosts": [{}], "late": [{}, {"port": 1}]})])
    late = [{"port": 80}, {"port": 1}]
    assert app.values == {"static": None, "tls": {"mode": "auto"}, "hosts": [{}], "late": late, "own": False}
    assert app.config_values == {"hosts": [{}], "late": [{}, {"port": 1}]}
    sources = {origin.path: origin.source for origin in app.explain()}
    assert sources["app.tls.mode"] == "schema default in openapi/config-values.yaml"
    assert sources["app.own"] == "schema default in openapi/values.yaml"
    assert sources["app.static"] == "values.yaml"


def test_static_values_satisfy_required_and_never_cause_a_rejection():
    schema = """
        required: [host]
        oneOf: [{required: [token]}, {required: [password]}]
        properties: {host: {type: string}, token: {}, password: {}, db: {required: [name], properties: {port: {}}}}
    """
    app = section(schema, static={"host": 5, "token": "t", "unknown": 1, "db": {"name": "n"}})
    assert refusals(app, {"db": {"port": 1}}) == refusals(app, {"password": "p"}) == []
    assert refusals(section(schema), {"token": "t"}) == ["app.host: is required"]


def test_a_default_satisfies_required_in_what_only_config_values_supply():
    app = section("properties: {hosts: {items: {required: [name, port], properties: {name: {}, port: {default: 0}}}}}")
    assert refusals(app, {"hosts": [{"name": "a"}, {}]}) == ["app.hosts[1].name: is required"]


def test_which_empty_sections_are_checked():
    assert refusals(section("required: [a]"), {}) == []
    assert problems(section("required: [a]", key="global").check_config, []) == []
    assert refusals(section("required: [a]", key="global"), {}) == ["global.a: is required"]


def test_an_error_names_the_source_that_holds_the_value():
    layers = [Layer(CONFIG_MAP, {"a": "x"}), Layer(SECRET, {"b": "hunter2"})]
    with pytest.raises(InvalidInput) as refused:
        section("properties: {a: {type: integer}, b: {type: integer}}").check_config(layers)
    assert [problem.source for problem in each_problem(refused.value)] == [CONFIG_MAP, SECRET]


def test_extension_and_required_for_helm():
    config = "{required: [a], properties: {a: {}, b: {type: integer, default: 1}}}"
    values = """
        x-extend: {schema: config-values.yaml}
        x-required-for-helm: b
        properties: {b: {type: string}, inner: {default: {}, x-required-for-helm: [c], properties: {c: {}}}}
    """
    app = section(config, values, static={"a": 1, "b": "own"})
    assert problems(app.with_patch, [{"op": "remove", "path": "/app/a"}], "h") == ["app.a: is required"]
    app = app.with_patch([{"op": "remove", "path": "/app/b"}], "h")
    assert sorted(problems(app.check_for_helm)) == ["app.b: is required", "app.inner.c: is required"]
    assert problems(app.with_patch(add("/app/b", "x") + add("/app/inner/c", 1), "h").check_for_helm) == []
    assert problems(section(config, values, key="global").check_for_helm) == []


def test_values_that_the_operator_fills_are_not_validated():
    values = section(values="required: [enabledModules]", key="global")
    patched = values.with_patch(add("/global/moduleNamespaces", {"a": "b"}), "h")
    assert problems(patched.with_patch, add("/global/x", 1), "h") == ["global.x: is not a key that the schema allows"]


def test_references_to_other_files_and_to_themselves():
    node = "definitions: {node: {default: {}, properties: {size: {type: integer}, next: {$ref: '#/definitions/node'}}}}"
    app = section("properties: {tree: {$ref: 'shared.yaml#/definitions/node'}}", shared=node)
    assert app.values == {"tree": {}}
    assert refusals(app, {"tree": {"next": {"next": {"size": "x"}}}}) == [
        "app.tree.next.next.size: expected an integer, found a string"
    ]
    assert "without end" in refusals(section("allOf: [{$ref: '#'}]"), {"a": 1})[-1]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("{type: strng}", "did you mean 'string'"),
        ("{required: true}", "expected a list of names"),
        ("{required: [y]}", "quote it"),
        ("{minimum: 1, exclusiveMinimum: 1}", "true or false"),
        ("{multipleOf: 0}", "above 0"),
        ("{pattern: '(?=a)'}", "RE2"),
        ("{patternProperties: {'(': {}}}", "RE2"),
        ("string", "expected a schema"),
        ("{$ref: '#/definitions/b'}", "does not exist"),
        ("{$ref: '#/properties/a'}", "circle"),
        ("{$ref: absent.yaml}", "absent.yaml cannot be read"),
        ("{$ref: 'https://example.com/s.json'}", "is not fetched"),
        ("{$ref: }", "starts a comment"),
        ("{x-deckhouse-validations: [{expression: 'true'}]}", "`message`"),
        ("{x-deckhouse-validations: [{expression: 'self >', message: m}]}", "not valid CEL"),
    ],
)
def test_a_broken_schema_names_file_line_and_keyword(schema, cause):
    with pytest.raises(InvalidInput, match=rf"^openapi/config-values.yaml:3: properties.a.*{cause}"):
        section(f"type: object\nproperties:\n  a: {schema}")


def test_sensitive_values_are_found_wherever_a_schema_may_apply():
    config = """
        definitions: {text: {type: string}}
        properties:
          plain: {$ref: "#/definitions/text"}
          token: {$ref: "#/definitions/text", x-sensitive: true}
          users: {items: {oneOf: [{properties: {password: {x-sensitive: true}}}]}}
          keys: {additionalProperties: {x-sensitive: true}}
    """
    content = {"plain": "p", "token": "t", "users": [{"name": "n", "password": "w"}], "keys": {"k": "v"}}
    app = section(config, "{additionalProperties: true, properties: {tls: {x-sensitive: true, default: [d]}}}")
    app = app.with_config([Layer(CONFIG_MAP, content)]).with_patch(add("/app/token", "new"), "h")
    users = [{"name": "n", "password": "***"}]
    assert app.masked(app.values) == {"plain": "p", "token": "***", "users": users, "keys": {"k": "***"}, "tls": "***"}
    assert app.secrets() == {"t", "new", "w", "v", "d"}
    assert app.masked_operations() == add("/app/token", "***")


def rule(expression):
    return {"x-deckhouse-validations": [{"expression": expression, "message": "broken"}], "additionalProperties": True}


@pytest.mark.parametrize(
    ("expression", "outcome"),
    [
        ("self.count == 2.0 && self.count == 2 && 1 < self.count && self.count in [1, 2]", None),
        ("self.count / 4.0 == 0.5 && type(self.count) == double && size(self.list) <= self.count", None),
        ("self.list == [1, 2] && self.list.all(x, x != 3) && self.count != null && self.text != 1", None),
        ("self.text.matches('^\\\\p{L}+2$') && 'text' in self && !has(self.absent) && self.flag", None),
        ("self.absent > 1.0", None),
        ("self['absent'] == 1 || self.other == 2", None),
        ("self.absent ? false : false", None),
        ("self.list.all(x, x > self.absent)", None),
        ("self != oldSelf && false", None),
        ("self.count > 2", "broken"),
        ("self.flag == 1", "broken"),
        ("self.list.exists(x, x == 3)", "broken"),
        ("self.text", "must give true or false"),
        ("self.text > 1", "does not take these types"),
        ("self.list[5] == 1", "outside its list"),
        ("int(self.text) == 1", "cannot be evaluated"),
        ("slef.count == 1", "slef is not defined"),
    ],
)
def test_cel_rules(expression, outcome, caplog):
    caplog.set_level(logging.DEBUG)
    found = refusals(section(rule(expression)), {"count": 2, "text": "hunter2", "list": [1, 2], "flag": True})
    assert [outcome in text for text in found] == ([True] if outcome else []), found
    assert "hunter2" not in str(found) + caplog.text


def test_old_self_is_the_previous_choice():
    app = section({"properties": {"zone": rule("self == oldSelf") | {"default": "a"}, "other": {}}})
    app = app.with_config([Layer(CONFIG_MAP, {"other": 1})])
    assert refusals(app, {"zone": "b"}) == []
    assert refusals(app.with_config([Layer(CONFIG_MAP, {"zone": "b"})]), {"zone": "c"}) == ["app.zone: broken"]


def test_old_self_in_patches_but_not_before_helm():
    app = section(values={"properties": {"serial": rule("self > oldSelf")}}).with_patch(add("/app/serial", 2), "h")
    assert problems(app.with_patch, add("/app/serial", 1), "h") == ["app.serial: broken"]
    assert problems(app.with_patch(add("/app/serial", 3), "h").check_for_helm) == []
