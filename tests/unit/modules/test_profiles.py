from dataclasses import replace

import pytest

from addon_operator.chart.files import read_module_chart
from addon_operator.errors import InvalidInput
from addon_operator.modules.enabling import Candidate, before_script
from addon_operator.modules.flags import Memory
from addon_operator.settings import EXTENDERS, read_settings
from addon_operator.values.config_layers import SectionConfig


def test_each_profile_lies_above_both_plain_files_and_the_profile_before_it(scan):
    files = {
        "values.yaml": "global: {g: plain, h: plain}",
        "app/values.yaml": "app: {a: plain, b: plain, c: plain, d: plain, e: plain}",
        "values-prod.yaml": "{global: {h: prod}, app: {b: shared, c: shared, d: shared, e: shared}}",
        "../more/values-prod.yaml": "app: {c: more, d: more, e: more}",
        "app/values-prod.yaml": "app: {d: own, e: own}",
        "values-eu.yaml": "app: {e: eu}",
    }
    catalog = scan(files, ("modules", "more"), profiles=("prod", "eu"))
    assert catalog.find("app").section.values == {"a": "plain", "b": "shared", "c": "more", "d": "own", "e": "eu"}
    assert catalog.global_section.values == {"g": "plain", "h": "prod"} and not catalog.warnings
    assert scan({}, profiles=("eu", "prod")).find("app").section.values["e"] == "own"
    assert {*scan({"app/module-eu.yaml": "{broken"}).find("app").section.values.values()} == {"plain"}


def test_an_unknown_profile_is_refused_with_the_known_ones(scan):
    files = {"values-prod.yaml": "", "app/module-stage.yaml": "", ".git/values-hidden.yaml": ""}
    with pytest.raises(InvalidInput, match=r"values-prd\.yaml .* the profiles are: prod, stage; did you mean 'prod'"):
        scan(files, profiles=("stage", "prd"))


@pytest.mark.parametrize("text", ["../prod", "prod eu", "prod,prod"])
def test_a_bad_list_of_profiles_is_refused(text):
    with pytest.raises(InvalidInput, match="--profile"):
        read_settings({"profiles": text}, {})


def test_a_profile_is_merged_over_module_yaml(scan):
    files = {
        "app/module.yaml": "name: app\nnamespace: a\nrelease: {wait: true, timeout: 1m, driftIgnore: [/a]}",
        "app/module-prod.yaml": "name: app\nnamespace: null\nrelease: {timeout: 2m, driftIgnore: [/b]}",
    }
    found = scan(files, profiles=("prod",)).find("app").definition
    assert (found.namespace, found.wait, found.timeout, found.drift_ignore) == (None, True, 120, ("/b",))
    assert found.digest != scan({}).find("app").definition.digest


@pytest.mark.parametrize(
    ("file", "text", "problem"),
    [
        ("module-prod.yaml", "weight: 1\nname: other", "module-prod.yaml:2: name: a profile cannot change it"),
        ("module-prod.yaml", "valuesKey: other", "module-prod.yaml:1: valuesKey: a profile cannot change it"),
        ("module-prod.yaml", "release:\n  wiat: true", "module-prod.yaml:2: release.wiat: unknown key"),
        ("module-prod.yaml", "\nchart: {path: gone}", "module-prod.yaml:2: chart.path: gone does not exist"),
        ("module-prod.yaml", "weight: 040", "module-prod.yaml:1: weight: YAML reads"),
        ("values-prod.yaml", "app: [1]", "values-prod.yaml:1: app: expected a map"),
        ("values-prod.yaml", "AppEnabled: false", "values-prod.yaml:1: AppEnabled: the key is in the wrong case"),
    ],
)
def test_a_fault_names_the_profiles_file_and_fails_only_its_module(scan, file, text, problem):
    catalog = scan({"app/module.yaml": "release: {wait: true}", f"app/{file}": text, "other/": ""}, profiles=("prod",))
    assert problem in str(*catalog.find("app").problems) and not catalog.find("other").problems


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("full", "minimal", "disabled"),
        ("full", "full,minimal", "disabled"),
        ("full", "", "held"),
        ("minimal,full", "minimal", "held"),
        ("minimal,full", "full", "enabled"),
    ],
)
def test_a_profile_that_is_left_out_uninstalls_nothing(scan, before, after, expected):
    files = {"values-full.yaml": "appEnabled: true", "values-minimal.yaml": "appEnabled: false"}
    memory = Memory()
    for profiles in (before, after):
        app = scan(files | {"app/values.yaml": "appEnabled: false"}, profiles=tuple(filter(None, profiles.split(","))))
        candidate = Candidate(app.find("app"), SectionConfig(), installed=True)
        enablement = before_script(replace(candidate, memory=memory), {}, EXTENDERS, None)
        memory = enablement.memory or memory
    assert ("held" if enablement.held else enablement.state.name.lower()) == expected
    where = {"disabled": "false in values-minimal.yaml", "held": "the modules directory's values-full.yaml no longer"}
    assert where.get(expected, "") in enablement.reason


def test_profiles_files_are_not_part_of_the_chart_unless_it_reads_them(scan):
    files = {"app/templates/a.yaml": "{{ .Files.Glob `*` }}", "app/values-prod.yaml": "", "app/module-prod.yaml": ""}
    assert {*read_module_chart(scan(files).find("app")).files} == {"Chart.yaml", "templates/a.yaml"}
    reading = {"app/templates/a.yaml": '{{ .Files.Get (printf "values-%s.yaml" .Values.env) }}'}
    assert "values-prod.yaml" in read_module_chart(scan(reading).find("app")).files
