from pathlib import Path

import pytest

from addon_operator.errors import InvalidInput
from addon_operator.settings import OPTIONS, Settings, check_for_start, parse_duration, read_settings


def read(**environ):
    return read_settings({}, environ)


def test_a_flag_wins_and_then_the_variables_in_order():
    names = ["ADDON_OPERATOR_GLOBAL_HOOKS_DIR", "GLOBAL_HOOKS_DIR", "SHELL_OPERATOR_HOOKS_DIR"]
    environ = {name: f"/{name}" for name in names}
    assert read_settings({"global_hooks_dir": "/flag"}, environ).global_hooks_dir == Path("/flag")
    for name in names:
        settings = read(**environ)
        assert (settings.global_hooks_dir, settings.global_hooks_dir_is_default) == (Path(f"/{name}"), False)
        environ[name] = ""
    settings = read(**environ)
    assert (settings.global_hooks_dir, settings.global_hooks_dir_is_default) == (Path.cwd() / "global-hooks", True)


def test_an_empty_flag_overrules_a_variable():
    assert (
        read_settings({"metrics_prefix": ""}, {"ADDON_OPERATOR_PROMETHEUS_METRICS_PREFIX": "a_"}).metrics_prefix == ""
    )


def test_no_two_settings_share_a_name():
    names = [name for option in OPTIONS.values() for name in (option.flag, *option.variables) if name]
    assert len(names) == len({*names})
    assert read() == Settings(modules_dir_is_default=True, global_hooks_dir_is_default=True)


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("90s", 90), ("1h5m", 3900), ("1.5h", 5400), (".5s", 0.5), ("-250ms", -0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("variable", "text", "name", "value"),
    [
        ("MODULES_DIR", "/a::b:/a", "modules_dirs", (Path("/a"), Path.cwd() / "b")),
        ("UNNUMBERED_MODULE_ORDER", "7", "unnumbered_modules_order", 7),
        ("STRICT_CHECK_VALUES_MODE_ENABLED", "T", "strict_values", True),
        ("DEBUG_KEEP_TMP_FILES", "yes", "keep_tmp_files", True),
        ("DEBUG_KEEP_TMP_FILES", "False", "keep_tmp_files", False),
        ("ADDON_OPERATOR_HA", "True", "high_availability", False),
        ("ADDON_OPERATOR_APPLIED_MODULE_EXTENDERS", "KubeConfig, Static", "extenders", ("KubeConfig", "Static")),
        (
            "ADDON_OPERATOR_CRD_EXTRA_LABELS",
            "a.io/b=",
            "extra_labels",
            (("a.io/b", ""), ("heritage", "addon-operator")),
        ),
        ("ADDON_OPERATOR_CRD_EXTRA_LABELS", "heritage=us", "extra_labels", (("heritage", "us"),)),
        ("ADDON_OPERATOR_CRD_FILTER_PREFIXES", "a,,b", "crd_filters", ("a", "b")),
        ("SHELL_OPERATOR_LISTEN_PORT", "80", "listen_port", 80),
        ("DEBUG_HTTP_SERVER_ADDR", "[::1]:80", "debug_http_address", ("::1", 80)),
        ("HELM_DRIVER", "ConfigMaps", "helm_driver", "configmap"),
        ("KUBE_CLIENT_QPS", "-1", "kube_qps", 0),
        ("LOG_LEVEL", "WARN", "log_level", "warn"),
        ("LOG_LEVEL", "loud", "log_level", "info"),
    ],
)
def test_values(variable, text, name, value):
    assert getattr(read(**{variable: text}), name) == value


@pytest.mark.parametrize(
    ("variable", "text", "cause"),
    [
        ("HELM_TIMEOUT", "300", "not a duration"),
        ("HELM_TIMEOUT", "1d", "not a duration"),
        ("ADDON_OPERATOR_HOOK_TIMEOUT", "-1s", "negative"),
        ("HELM_HISTORY_MAX", "ten", "not a whole number"),
        ("KUBE_CLIENT_QPS", "nan", "not a number"),
        ("LOG_NO_TIME", "on", "neither true nor false"),
        ("LOG_TYPE", "xml", "json, text or color"),
        ("ADDON_OPERATOR_LISTEN_PORT", "65536", "not a port"),
        ("DEBUG_HTTP_SERVER_ADDR", "80", "HOST:PORT"),
        ("ADDON_OPERATOR_NAMESPACE", "My_Space", "namespace"),
        ("ADDON_OPERATOR_PROMETHEUS_METRICS_PREFIX", "my-", "metric"),
        ("ADDON_OPERATOR_CRD_EXTRA_LABELS", "team", "key=value"),
        ("ADDON_OPERATOR_APPLIED_MODULE_EXTENDERS", "Dynamic", "DynamicallyEnabled"),
        ("ADDON_OPERATOR_APPLIED_MODULE_EXTENDERS", "Static,Static", "repeated"),
        ("HELM_DRIVER", "sql", "secret or configmap"),
        ("ADDON_OPERATOR_SHELL_CHROOT_DIR", "/jail", "chroot"),
        ("TILLER_MAX_HISTORY", "0", "Tiller"),
        ("ADDON_OPERATOR_HA", "true", "_POD and ADDON_OPERATOR_LISTEN_ADDRESS and ADDON_OPERATOR_NAMESPACE"),
    ],
)
def test_a_refusal_names_the_variable_and_the_cause(variable, text, cause):
    with pytest.raises(InvalidInput, match=f"^{variable}: .*{cause}"):
        check_for_start(read(**{variable: text}), {variable: text})
