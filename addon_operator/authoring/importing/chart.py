"""The chart of a release: made again from Helm's record, unpacked, and without the secrets in its defaults."""

import base64
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from addon_operator.authoring.importing.credentials import Credentials, as_a_whole, without_logins
from addon_operator.chart.files import Chart, Files
from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json
from addon_operator.documents.paths import ABSENT, Steps, find, leaves, with_value
from addon_operator.errors import OperatorError

METADATA = ("Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock")
# The metadata lists the dependencies that were switched on. These files would bring back the others.
_NOT_COPIED = (".helmignore", "requirements.yaml", "requirements.lock")


def subcharts_of(release: Json) -> list[str]:
    """Those that the release uses. The record has their objects, but not their files."""
    declared = {dependency["name"] for dependency in release["chart"]["metadata"].get("dependencies") or ()}
    return sorted(
        declared | {*re.findall(r"^# Source: [^/\n]+/charts/([^/\n]+)/", release.get("manifest") or "", re.M)}
    )


def recorded_files(chart: Json) -> Files:
    files = {}
    for file in (*(chart.get("files") or ()), *(chart.get("templates") or ())):
        path = PurePosixPath(file["name"])
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise OperatorError(f"the release's record has the file {file['name']!r}, which lies outside its chart")
        if file["name"] not in _NOT_COPIED:
            files[str(path)] = base64.b64decode(file.get("data") or "")
    if chart.get("schema"):
        files["values.schema.json"] = base64.b64decode(chart["schema"])
    return files | {
        "Chart.yaml": yamlio.dump(chart["metadata"]).encode(),
        "values.yaml": yamlio.dump(chart.get("values") or {}).encode(),
    }


def unpacked(chart: Chart) -> Chart:
    """With a directory for each subchart at any depth, so that its files can be left out one by one."""
    whole = chart.without(".helmignore", *map(chart.place_of, chart.subcharts))
    for subchart in chart.subcharts:
        whole = whole.with_unpacked(PurePosixPath(subchart.source).name.removesuffix(".tgz"), unpacked(subchart))
    return whole


def without_secret_defaults(chart: Chart, credentials: Credentials, secrets: Sequence[Steps] = ()) -> Chart:
    """Empties the defaults that are credentials, in subcharts too, and takes logins out of repositories' URLs.

    The defaults of the `secrets` go too, as `helm upgrade --reuse-values` stores a user's values as defaults.
    """
    files = {
        name: without_logins(chart.files[name].decode(errors="surrogateescape")).encode(errors="surrogateescape")
        for name in METADATA
        if name in chart.files
    }
    emptied = defaults = chart.yaml("values.yaml")
    own = [as_a_whole(path) for path, default in leaves(defaults) if credentials.are_in(path, default)]
    for path in (*own, *secrets):
        if (default := find(emptied, path)) is not ABSENT and default:
            emptied = with_value(emptied, path, type(default)())
    comments = "\n".join(re.findall("#.*", chart.files.get("values.yaml", b"").decode(errors="replace")))
    if emptied != defaults or any(credentials.in_text(comments)) or credentials.appear_in(comments):
        files["values.yaml"] = yamlio.dump(emptied).encode()
    for subchart in chart.subcharts:
        changed = without_secret_defaults(subchart, credentials).files
        files |= {f"{chart.place_of(subchart)}/{name}": content for name, content in changed.items()}
    return chart.with_files(files)
