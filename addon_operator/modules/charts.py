"""Where a module's chart is, and what its Chart.yaml says."""

import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json
from addon_operator.errors import InvalidInput
from addon_operator.modules.files import LARGEST_FILE, read, read_optional


class FoundChart(NamedTuple):
    path: Path | None = None
    version: str | None = None
    subcharts: frozenset[str] = frozenset()  # the keys under which they take their values


def own_chart(module: Path) -> FoundChart:
    """The module is a chart if it has a Chart.yaml or a `templates` directory."""
    data = read_optional(module / "Chart.yaml")
    if data is None and not (module / "templates").is_dir():
        return FoundChart()
    metadata = _metadata(data or b"", str(module / "Chart.yaml"))
    listed = metadata.get("dependencies")
    subcharts = {
        str(entry.get("alias") or entry.get("name"))
        for entry in (listed if isinstance(listed, list) else ())
        if isinstance(entry, dict)
    }
    subcharts |= {re.sub(r"-v?[0-9]+\..*tgz$", "", path.name) for path in module.glob("charts/*")}
    return FoundChart(module, _version(metadata), frozenset(subcharts))


def third_party_chart(module: Path, relative: str) -> FoundChart:
    """The chart at `chart.path`. Raises ValueError if there is none."""
    path = Path(os.path.realpath(module / relative))
    if path.is_dir():
        if not (path / "Chart.yaml").is_file():
            raise ValueError(f"{relative} has no Chart.yaml")
        data, source = read(path / "Chart.yaml"), str(path / "Chart.yaml")
    elif path.is_file():
        data, source = _packed_metadata(path, relative), f"{path}, Chart.yaml"
    else:
        raise ValueError(f"{relative} does not exist; expected a chart's directory or .tgz, relative to the module")
    return FoundChart(path, _version(_metadata(data, source)))


def _packed_metadata(path: Path, relative: str) -> bytes:
    import tarfile

    try:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                is_metadata = Path(member.name).parts[1:] == ("Chart.yaml",) and member.size <= LARGEST_FILE
                if is_metadata and member.isfile() and (file := archive.extractfile(member)):
                    return file.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{relative} is not a chart packed as .tgz: {error}") from None
    raise ValueError(f"{relative} has no Chart.yaml in its top directory")


def _metadata(data: bytes, source: str) -> dict[str, Json]:
    """Helm judges the rest of the file, so nothing is refused here that Helm would take."""
    documents = yamlio.load_all(data, source, strict=False)
    if documents and not isinstance(documents[0], dict):
        raise InvalidInput(source, "expected a map with apiVersion, name and version")
    return documents[0] if documents else {}


def _version(metadata: dict[str, Json]) -> str | None:
    return None if metadata.get("version") is None else str(metadata["version"])
