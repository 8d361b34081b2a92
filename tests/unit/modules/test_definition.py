import jsonschema
import pytest
import yaml

from addon_operator.errors import InvalidInput, each_problem
from addon_operator.modules.definition import JSON_SCHEMA, Definition, Requirement, parse_definition
from addon_operator.modules.versions import Constraint

FULL = b"""
name: edge-dns
weight: 40
namespace: dns
critical: true
valuesKey: edgeDNS
requirements:
  kubernetes: ">= 1.28"
  modules: {ca: "^1.2", metrics: ">= 0.0.0 !optional"}
  deckhouse: ">= 1.60"
chart: {path: vendor/dns, values: .edgeDNS}
release: {wait: true, timeout: 1m30s, rollback: true, drift: warn, driftIgnore: [/spec/replicas]}
disable: {confirmation: true, message: Names stop resolving.}
tags: [network]
descriptions: {en: DNS}
"""


def test_every_key():
    definition = parse_definition(FULL, "module.yaml")
    assert definition == Definition(
        name="edge-dns",
        weight=40,
        namespace="dns",
        critical=True,
        kubernetes=Constraint(">= 1.28"),
        requires=(Requirement("ca", Constraint("^1.2")), Requirement("metrics", Constraint(">= 0.0.0"), optional=True)),
        values_key="edgeDNS",
        chart_path="vendor/dns",
        chart_values=".edgeDNS",
        wait=True,
        timeout=90,
        rollback=True,
        drift="warn",
        drift_ignore=("/spec/replicas",),
        confirm_disabling=True,
        digest=definition.digest,
    )


def test_editors_schema_accepts_and_refuses_the_same():
    jsonschema.validate(yaml.safe_load(FULL), JSON_SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"release": {"wiat": True}}, JSON_SCHEMA)


def test_untidy_forms_read_as_the_clean_one():
    clean = parse_definition(b"{critical: true, weight: 5}", "f")
    untidy = 'weight: "5" # early\r\ncritical: " True"\r\nrelease:\r\ntags: [a]\r\n'.encode("utf-16")
    assert parse_definition(untidy, "f") == clean != parse_definition(b"{critical: true, weight: 6}", "f")
    assert parse_definition(b"# nothing yet", "f") == Definition()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("wieght: 3", "wieght: unknown key; did you mean 'weight'"),
        ("Name: a", "did you mean 'name'"),
        ("timeout: 5m", "belongs under release"),
        ("name: My_App", "lower-case letters"),
        ('name: "app\\n"', "lower-case letters"),
        ("weight: -1", "from 0 to"),
        ("weight: true", "expected an integer"),
        ("weight: 040", "octal"),
        (f"namespace: {'a' * 64}", "at most 63"),
        ("critical: maybe", "true or false"),
        ("valuesKey: my-app", "camelCase"),
        ("valuesKey: public", "reserved"),
        ("requirements: {kubernetes: 1.30}", "in quotes"),
        ("requirements: {kubernetes: newest}", "requirements.kubernetes: 'newest' is not a version constraint"),
        ("requirements: {modules: [ca]}", "expected a map"),
        ("requirements: {modules: {ca: }}", "version constraint"),
        ("requirements: {modules: {certManager: '*'}}", "not its values key"),
        ("chart: {path: ''}", "chart.path: is empty"),
        ("release: {timeout: 300}", "90s"),
        ("release: {timeout: 0s}", "above zero"),
        ("release: {drift: off}", "one of ignore, warn, correct"),
        ("release: {driftIgnore: [spec.replicas]}", r"driftIgnore\[0\]: expected a JSON Pointer"),
    ],
)
def test_mistakes_name_line_key_and_cause(text, cause):
    with pytest.raises(InvalidInput, match=f"^module.yaml:2: .*{cause}"):
        parse_definition(f"stage: Preview\n{text}".encode(), "module.yaml")


def test_all_mistakes_are_reported_at_once():
    with pytest.raises(InvalidInput) as refused:
        parse_definition(b"release: {timeout: soon}\nnmae: a\ncritical: 2", "f")
    assert [problem.line for problem in each_problem(refused.value)] == [1, 2, 3]
