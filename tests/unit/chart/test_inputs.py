"""Which shared values a chart names."""

import pytest

from addon_operator.chart.files import Chart
from addon_operator.chart.inputs import Inputs, ReleaseKey
from addon_operator.chart.transform import Transform
from tests.harness.simulation import module

PASSWORD = ("global", "auth", "password")


def inputs(text, *, file="templates/a.yaml", password="secret", own=""):
    values = {"global": {"auth": {"password": password, "user": "u"}}, "app": {"own": own}}
    chart = Chart("chart", {file: text.encode()})
    return Inputs(ReleaseKey("ns", "app"), module("app"), chart, values, Transform({}, "op"), frozenset([PASSWORD]))


@pytest.mark.parametrize(
    ("text", "more", "is_named"),
    [
        ("{{ .Values.global.auth.password }}", {}, True),
        ("{{- htpasswd\n  .user\n  $.Values.global.auth.password -}}", {}, True),
        ("{{ toYaml .Values.global.auth }}", {}, True),
        ("{{ with .Values.global }}{{ .auth.password }}{{ end }}", {}, True),
        ('{{ dig "auth" "password" "" .Values.global }}', {}, True),
        ("{{ index .Values.global `auth` `password` }}", {}, True),
        ("{{ range .Values.global }}{{ htpasswd .user .password }}{{ end }}", {}, True),
        ("{{ .Values.global.auth.password }}", {"file": "charts/sub/templates/a.yaml"}, True),
        ("{{ .Values.global.auth.password }}", {"file": "files/for-tpl.conf"}, True),
        ("{{ tpl .Values.app.own . }}", {"own": '{{ index .Values.global "auth" }}'}, True),
        ("{{ .Values.global.auth.user }}", {}, False),
        ("{{ .Values.app.password }}", {}, False),
        ("{{ with .Values.global }}{{ .auth.user }}{{ end }}", {}, False),
        ("# .Values.global.auth.password\n{{ .Release.Name }}", {}, False),
        ("{{ .Values.global.auth.password }}", {"file": "crds/a.yaml"}, False),
    ],
)
def test_a_shared_secret_counts_only_if_the_chart_names_it(text, more, is_named):
    given = inputs(text, **more)
    assert (given.named_digest != inputs(text, password="other", **more).named_digest) is is_named
    fewer = given.without_unnamed_secrets()
    assert fewer is given if is_named else fewer.values == given.values | {"global": {"auth": {"user": "u"}}}
    assert given.values["global"]["auth"]["password"] == "secret"


def test_the_chart_and_the_modules_own_values_always_count():
    assert len({one.named_digest for one in (inputs("a"), inputs("b"), inputs("a", own="other"))}) == 3
