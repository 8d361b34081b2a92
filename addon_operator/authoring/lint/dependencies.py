"""Lints what a chart's files say about its dependencies."""

from collections.abc import Iterator

from addon_operator.authoring.lint.findings import Finding
from addon_operator.chart.declared import declared, left_over
from addon_operator.chart.files import Chart


def lint_dependencies(chart: Chart, *, is_third_party: bool) -> Iterator[Finding]:
    """Warns of stale subcharts and of ranges. A third-party chart's range counts only if it has to be fetched."""
    for subchart in left_over(chart):
        message = f"{subchart.name} {subchart.version} is not used, as its dependency takes another version; delete it"
        yield Finding("warning", subchart.source, None, message)
    for dependency in declared(chart):
        is_settled = is_third_party or not dependency.repository  # for such a one, Helm locks no version
        if dependency.floats and not (is_settled and dependency.choose(chart.subcharts)):
            message = (
                f"dependency {dependency.name} has the range {dependency.version or '*'}, and no Chart.lock settles "
                "it; name one version, or run `helm dependency update` and commit Chart.lock"
            )
            yield Finding("warning", dependency.source, None, message)
