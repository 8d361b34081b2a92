import os
import subprocess
import sys
import tarfile

import pytest

from addon_operator.errors import InvalidInput, OperatorError
from addon_operator.modules.names import check_name, values_key


def orders(catalog):
    return [(module.name, module.order) for module in catalog.modules]


def problems(module):
    return "; ".join(map(str, module.problems))


def requires(*names, constraint=">= 0.0.0"):
    return "requirements:\n  modules:\n" + "".join(f"    {name}: '{constraint}'\n" for name in names)


@pytest.mark.parametrize(
    ("name", "key"),
    [("log-shipper", "logShipper"), ("s3-proxy", "s3Proxy"), ("etcd3", "etcd3"), ("a-b-cd", "aBCd"), ("3d", "3d")],
)
def test_valid_names(name, key):
    check_name(name)
    assert values_key(name) == key


@pytest.mark.parametrize("name", ["redis-7", "a-b-c", "a--b", "log_shipper", "LogShipper", "é", "", "global", "public"])
def test_invalid_names(name):
    with pytest.raises(InvalidInput):
        check_name(name)


def test_order_and_what_is_skipped(scan):
    folders = ["020-b/", "20-a/", "plain/", "9999999999-huge/", "0-first/", ".git/", "..data/", "__pycache__/"]
    catalog = scan(dict.fromkeys([*folders, "notes.txt", "values.yaml"], ""), unnumbered_modules_order=7)
    assert orders(catalog) == [("first", 0), ("huge", 7), ("plain", 7), ("a", 20), ("b", 20)]
    assert ["notes.txt" in str(warning) for warning in catalog.warnings] == [True] and catalog.purge_blocker is None
    with pytest.raises(OperatorError, match="a, b, first, huge, plain; did you mean 'plain'"):
        catalog.find("plane")


def test_static_values_and_flags_across_directories(scan):
    catalog = scan(
        {
            "values.yaml": "{global: {a: 1, b: 1}, app: {a: 1, b: 1}, appEnabled: true, late: {a: 1},"
            " lateEnabled: 'True'}",
            "010-app/values.yaml": "{app: {b: 2}, appEnabled: yes, global: {c: 3}, other: 1}",
            "../more/values.yaml": "{global: {b: 2}, app: {c: 3}, appEnabled: false, late: , lateEnabled: }",
            "../more/005-app/": "",
            "../more/020-late/": "",
        },
        directories=("modules", "more"),
    )
    app, late = catalog.modules
    assert catalog.global_section.values == {"a": 1, "b": 2}
    assert (app.order, app.section.values) == (10, {"a": 1, "b": 2})
    assert (tuple(app.common_flags.values()), app.own_flag) == ((True, False), True)
    assert (late.section.values, tuple(late.common_flags.values()), late.own_flag) == ({}, (True, None), None)
    assert "005-app" in str(catalog.warnings[0]) and catalog.purge_blocker is None


def test_links(scan, tmp_path):
    scan({"../stored/": "", "keep/": ""})
    (tmp_path / "modules" / "010-linked").symlink_to(tmp_path / "stored")
    assert scan({}).find("linked").path == tmp_path / "stored"
    (tmp_path / "stored").rmdir()
    catalog = scan({})
    assert orders(catalog) == [("keep", 1)] and "010-linked" in str(catalog.warnings[0])
    assert "010-linked" in catalog.purge_blocker


def test_missing_and_empty_directories(scan):
    with pytest.raises(InvalidInput, match="modules directory does not exist"):
        scan({})
    assert "does not exist" in scan({}, modules_dir_is_default=True).purge_blocker
    assert "empty has no module" in scan({"app/": "", "../empty/": ""}, directories=("modules", "empty")).purge_blocker
    with pytest.raises(InvalidInput, match="global hooks directory does not exist"):
        scan({}, global_hooks_dir_is_default=False)


def test_strict_mode(scan):
    with pytest.raises(InvalidInput, match=r"modules/values.yaml: is missing"):
        scan({"app/": ""}, strict_values=True)
    assert "app/values.yaml: is missing" in problems(scan({"values.yaml": ""}, strict_values=True).find("app"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"values.yaml": "a: 1\na: 2"}, "values.yaml:2: duplicate"),
        ({"values.yaml": "global: [1]"}, "values.yaml:1: global: expected a map"),
        ({"values.yaml": "Global: {}"}, "wrong case; write global"),
        ({"values.yaml": "\nappEnabled: maybe"}, "values.yaml:2: appEnabled: expected true or false"),
        ({"../global/openapi/values.yaml": "type: thing"}, "openapi/values.yaml:1: type"),
        ({"app/module.yaml": requires("app")}, "cycle: app requires app"),
        (
            {"a/module.yaml": requires("b"), "b/module.yaml": requires("c"), "c/module.yaml": requires("a")},
            "a/module.yaml:3: .*cycle: a requires b requires c requires a",
        ),
    ],
)
def test_faults_in_shared_files_and_cycles_are_fatal(scan, files, cause):
    with pytest.raises(InvalidInput, match=cause):
        scan({"app/": ""} | files)


@pytest.mark.parametrize(
    ("file", "text", "cause", "in_doubt"),
    [
        ("my-app/values.yaml", "myApp: [1]", "values.yaml:1: myApp: expected a map", False),
        ("my-app/values.yaml", "myApp:\n\ta: 1", "values.yaml:2: a tab", False),
        ("my-app/values.yaml", "\nMyApp: {}", "values.yaml:2: MyApp: the key is in the wrong case; write myApp", False),
        ("my-app/values.yaml", "myappEnabled: true", "write myAppEnabled", False),
        ("values.yaml", "myappEnabled: true", "modules/values.yaml:1: myappEnabled", False),
        ("my-app/values.yaml/", "", "not a regular file", False),
        ("my-app/openapi/config-values.yaml", "required: 1", "config-values.yaml:1: required", False),
        ("my-app/Chart.yaml", "name: [", "Chart.yaml:1: not valid YAML", False),
        ("my-app/module.yaml", "chart:\n  path: absent", "module.yaml:2: chart.path: absent does not exist", False),
        ("my-app/module.yaml", "chart: {path: module.yaml}", "not a chart packed as .tgz", False),
        ("my-app/module.yaml", requires("fien"), "module.yaml:3: requirements.modules.fien: there is no such", False),
        ("my-app/module.yaml", "valuesKey: fine", "also the values key of the module fine", False),
        ("my-app/module.yaml", "nmae: other", "did you mean 'name'", True),
        ("my-app/module.yaml", "name: [", "not valid YAML", True),
    ],
)
def test_a_fault_in_one_module_stays_there(scan, file, text, cause, in_doubt):
    catalog = scan({"fine/": "", "my-app/": "", file: text})
    assert cause in problems(catalog.find("my-app")) and not catalog.find("fine").problems
    assert catalog.find("my-app").name_in_doubt == bool(catalog.purge_blocker) == in_doubt


@pytest.mark.parametrize("folder", ["010-redis-7", "My_App", "global", "010-public", os.fsdecode(b"caf\xe9")])
def test_a_bad_name_blocks_the_purge(scan, folder):
    catalog = scan({f"{folder}/": "", "values.yaml": "global: {a: 1}"})
    (module,) = catalog.modules
    assert module.problems and catalog.purge_blocker and module.name != "global" and module.section.values == {}


def test_module_yaml_renames_and_an_invalid_one_still_identifies(scan):
    catalog = scan(
        {
            "900-dns/module.yaml": "{name: redis-7, valuesKey: redis7, weight: 0}",
            "900-dns/values.yaml": "redis7: {a: 1}",
            "x/module.yaml": "{name: named, weight: 5, release: {wiat: true}}",
        }
    )
    renamed, invalid = catalog.modules
    assert (renamed.name, renamed.folder_name, renamed.section.values) == ("redis-7", "dns", {"a": 1})
    assert not renamed.problems and invalid.problems and (invalid.name, invalid.order) == ("named", 5)


def test_taking_another_modules_name_blocks_the_purge(scan):
    catalog = scan({"1-a/": "", "2-b/module.yaml": "name: a"})
    assert orders(catalog) == [("a", 1)] and "2-b" in catalog.purge_blocker


def test_names_that_end_like_a_flag(scan):
    values = "{ssoEnabled: {a: 1}, ssoEnabledEnabled: true, dbMaintenance: {b: 2}}"
    catalog = scan({"sso-enabled/": "", "db-maintenance/": "", "values.yaml": values})
    assert [(m.section.values, tuple(m.common_flags.values()), m.problems) for m in catalog.modules] == [
        ({"b": 2}, (None,), ()),
        ({"a": 1}, (True,), ()),
    ]
    catalog = scan({"sso/": "", "db/": "", "values.yaml": "ssoEnabled: true"})
    assert [module.name for module in catalog.modules if module.problems] == ["db-maintenance", "sso-enabled"]
    assert tuple(catalog.find("sso").common_flags.values()) == (True,)


def test_a_subcharts_key_is_no_misspelling(scan):
    chart = "dependencies: [{name: upstream, alias: nodedns}]"
    catalog = scan({"node-dns/Chart.yaml": chart, "node-dns/values.yaml": "{nodedns: {}, node-dns: {}}"})
    assert not catalog.modules[0].problems and "the module's section is nodeDns" in str(catalog.warnings[0])


def test_dependents_move_behind_what_they_require(scan):
    catalog = scan(
        {
            "005-top/module.yaml": requires("middle"),
            "010-middle/module.yaml": requires("base", "absent", constraint="* !optional"),
            "015-free/": "",
            "020-base/": "",
            "030-late/module.yaml": requires("free"),
        }
    )
    assert orders(catalog) == [("free", 15), ("base", 20), ("middle", 21), ("top", 22), ("late", 30)]
    assert not any(module.problems for module in catalog.modules)


def test_kinds_of_chart(scan, tmp_path):
    root = tmp_path / "modules"
    scan({"vendored/up/Chart.yaml": "version: 2.0.0", "packed/": ""})
    with tarfile.open(root / "packed" / "up.tgz", "w:gz") as archive:
        archive.add(root / "vendored" / "up", "up")
    catalog = scan(
        {
            "bare/templates/": "",
            "hooks-only/hooks/": "",
            "ordinary/Chart.yaml": "version: 1.2.3",
            "packed/module.yaml": "chart: {path: up.tgz}",
            "vendored/module.yaml": "chart: {path: up}",
        }
    )
    assert [(module.chart, module.version) for module in catalog.modules] == [
        (root / "bare", None),
        (None, None),
        (root / "ordinary", "1.2.3"),
        (root / "packed" / "up.tgz", "2.0.0"),
        (root / "vendored" / "up", "2.0.0"),
    ]


def test_files_that_would_be_ignored_get_a_warning(scan, tmp_path):
    catalog = scan({"app/enabled": "", "app/module.yml": ""})
    assert catalog.find("app").script is None
    assert "chmod +x" in str(catalog.warnings[0]) and "module.yml" in str(catalog.warnings[1])
    (tmp_path / "modules" / "app" / "enabled").chmod(0o755)
    assert scan({}).find("app").script == tmp_path / "modules" / "app" / "enabled"


def test_a_module_without_schemas_loads_no_schema_library(scan, tmp_path):
    scan({"010-app/values.yaml": "app: {a: 1}"})
    program = """
import pathlib, sys
from addon_operator.modules.catalog import discover
from addon_operator.settings import Settings
from addon_operator.values.config_layers import Sources, resolve

settings = Settings(modules_dirs=(pathlib.Path("modules"),), global_hooks_dir=pathlib.Path())
section = discover(settings).find("app").section
layers = resolve(Sources({"app": "b: 2"}), {"app": section}, {}).sections["app"].layers
section = section.with_config(layers).with_patch([{"op": "add", "path": "/app/c", "value": 3}], "h")
section.check_for_helm()
print(len(section.explain()), section.secrets() | ({"jsonschema", "re2", "celpy"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "3 set()\n", done.stderr


def test_modules_that_name_one_release_are_all_invalid(scan):
    files = {f"{name}/templates/": "" for name in ("site", "web", "elsewhere")}
    files["web/module.yaml"] = "namespace: home\nrelease: {name: site}"
    files["elsewhere/module.yaml"] = "namespace: other\nrelease: {name: site}"
    elsewhere, site, web = scan(files, namespace="home").modules
    assert "web/module.yaml:2: release.name: the modules site and web have the same release, site" in problems(web)
    assert problems(site) == problems(web) and not elsewhere.problems
