"""The dependencies that a chart declares, and which of its subcharts fit them. Plain functions."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from addon_operator.chart.files import Chart
from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json
from addon_operator.errors import InvalidInput
from addon_operator.modules.versions import Constraint, is_whole_version


@dataclass(frozen=True)
class Dependency:
    source: str  # the file that declares it
    entry: dict[str, Json]
    locked: str | None = None  # the version in Chart.lock, unless Chart.yaml has moved on since

    @property
    def name(self) -> str:
        return str(self.entry["name"])

    @property
    def version(self) -> str:
        """One version or a range; empty for any."""
        return str(self.entry.get("version") or "").strip()

    @property
    def repository(self) -> str:
        return str(self.entry.get("repository") or "")

    @property
    def is_remote(self) -> bool:
        return bool(self.repository) and not self.repository.startswith("file://")

    @property
    def floats(self) -> bool:
        """Whether it is a range that Chart.lock does not settle."""
        return not self.locked and not is_whole_version(self.version.removeprefix("=").strip())

    def highest(self, versions: Sequence[str]) -> str | None:
        """The highest of those that fit."""
        try:
            return Constraint(self.version or ">= 0.0.0-0").highest(versions)
        except ValueError as error:
            raise InvalidInput(self.source, f"dependency {self.name}: {error}") from None

    def choose(self, subcharts: Sequence[Chart]) -> Chart | None:
        """The locked version, or else the highest that fits. None if it has to come from its repository."""
        named = [subchart for subchart in subcharts if subchart.name == self.name]
        versions = [subchart.version for subchart in named]
        version = Constraint(self.locked).highest(versions) if self.locked else None
        if not version and not (self.locked and self.is_remote):
            version = self.highest(versions)
        return next((subchart for subchart in named if subchart.version == version), None)

    def error(self, cause: str, present: Sequence[Chart]) -> InvalidInput:
        """For one that is not among the subcharts that are `present`, and cannot be had for this cause."""
        others = [f"{c.version} ({os.path.basename(c.source)})" for c in present if c.name == self.name]
        wanted = f"{self.name} {self.locked or self.version}".strip()
        instead = f", which has {', '.join(others)}" if others else ""
        return InvalidInput(self.source, f"dependency {wanted} is not in charts/{instead}, and {cause}")


def declared(chart: Chart) -> list[Dependency]:
    file = _declaring_file(chart)
    source, listed = f"{chart.source}/{file}", _entries(chart, file)
    lock = _entries(chart, "Chart.lock") or _entries(chart, "requirements.lock")
    dependencies = []
    for dependency in (Dependency(source, entry) for entry in listed):
        if "/" in dependency.name or dependency.name.startswith(("-", ".")):
            raise InvalidInput(source, f"{dependency.name!r} is not a chart's name")
        locked = [str(entry.get("version")) for entry in lock if entry["name"] == dependency.name]
        dependencies.append(replace(dependency, locked=dependency.highest(locked)))
    return dependencies


def left_over(chart: Chart) -> list[Chart]:
    """The subcharts that have the name of a dependency, and that no dependency chooses."""
    dependencies = declared(chart)
    chosen = {subchart.source for dependency in dependencies if (subchart := dependency.choose(chart.subcharts))}
    names = {dependency.name for dependency in dependencies}
    return [subchart for subchart in chart.subcharts if subchart.name in names and subchart.source not in chosen]


def with_versions(chart: Chart, chosen: Sequence[tuple[Dependency, str]]) -> Chart:
    """Writes the chosen version into each dependency for which Helm might choose another, or none.

    Helm takes the first subchart in a range, gives no alias to a dependency that has no version, and has changed its
    rule for pre-releases over time.
    """
    counts = Counter(dependency.name for dependency, _ in chosen)
    changes = [
        (dependency.entry, version)
        for dependency, version in chosen
        if version != dependency.version
        if counts[dependency.name] > 1 or (dependency.entry.get("alias") and (not dependency.version or "-" in version))
    ]
    if not changes:
        return chart
    content = chart.yaml(file := _declaring_file(chart))
    content["dependencies"] = [
        next((entry | {"version": version} for changed, version in changes if changed == entry), entry)
        for entry in content["dependencies"]
    ]
    return chart.with_files({file: yamlio.dump(content).encode()})


def _declaring_file(chart: Chart) -> str:
    """As for Helm, the older file wins."""
    return "requirements.yaml" if chart.yaml("requirements.yaml").get("dependencies") else "Chart.yaml"


def _entries(chart: Chart, file: str) -> list[dict[str, Json]]:
    listed = chart.yaml(file).get("dependencies") or []
    if not isinstance(listed, list) or not all(isinstance(d, dict) and isinstance(d.get("name"), str) for d in listed):
        raise InvalidInput(f"{chart.source}/{file}", "dependencies must be a list of maps that each have a name")
    return listed
