"""The chart of a release, made again from Helm's record."""

import base64
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json
from addon_operator.documents.paths import ABSENT, Steps, find, with_value
from addon_operator.errors import OperatorError
from addon_operator.helm.chart.files import Files

# The metadata lists the dependencies that were switched on. These files would bring back the others.
_NOT_COPIED = (".helmignore", "requirements.yaml", "requirements.lock")


def subcharts_of(release: Json) -> list[str]:
    """Those that the release uses. The record has their objects, but not their files."""
    declared = {dependency["name"] for dependency in release["chart"]["metadata"].get("dependencies") or ()}
    return sorted(
        declared | {*re.findall(r"^# Source: [^/\n]+/charts/([^/\n]+)/", release.get("manifest") or "", re.M)}
    )


def recorded_files(chart: Json, secrets: Iterable[Steps] = ()) -> Files:
    """Without any default for the `secrets`, as `helm upgrade --reuse-values` stores a user's values as defaults."""
    files = {}
    for file in (*(chart.get("files") or ()), *(chart.get("templates") or ())):
        path = PurePosixPath(file["name"])
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise OperatorError(f"the release's record has the file {file['name']!r}, which lies outside its chart")
        if file["name"] not in _NOT_COPIED:
            files[str(path)] = base64.b64decode(file.get("data") or "")
    defaults = chart.get("values") or {}
    for secret in secrets:
        if (default := find(defaults, secret)) is not ABSENT and default:
            defaults = with_value(defaults, secret, type(default)())
    if chart.get("schema"):
        files["values.schema.json"] = base64.b64decode(chart["schema"])
    return files | {
        "Chart.yaml": yamlio.dump(chart["metadata"]).encode(),
        "values.yaml": yamlio.dump(defaults).encode(),
    }
