"""Adds the dependencies that Chart.yaml names and `charts/` lacks. Each is fetched once."""

import hashlib
import ipaddress
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from addon_operator.documents.jsonio import Json
from addon_operator.errors import InvalidInput
from addon_operator.helm.chart.files import Chart, Files, read_chart
from addon_operator.helm.program import Helm, HelmFailed

FETCH_SECONDS = 60


def declared(chart: Chart) -> list[dict[str, Json]]:
    listed = chart.yaml("Chart.yaml").get("dependencies") or chart.yaml("requirements.yaml").get("dependencies") or []
    if not isinstance(listed, list) or not all(isinstance(d, dict) and isinstance(d.get("name"), str) for d in listed):
        raise InvalidInput(f"{chart.source}/Chart.yaml", "dependencies must be a list of maps that each have a name")
    return listed


async def complete(chart: Chart, helm: Helm, cache: Path) -> Chart:
    if not (dependencies := declared(chart)):
        return chart
    present = {subchart.yaml("Chart.yaml").get("name") for subchart in chart.subcharts}
    locked = {d.get("name"): d.get("version") for d in chart.yaml("Chart.lock").get("dependencies") or ()}
    added: Files = {}
    for dependency in dependencies:
        name, repository = dependency["name"], str(dependency.get("repository") or "")
        if name in present:
            continue
        if "/" in name or name.startswith(("-", ".")):
            raise InvalidInput(f"{chart.source}/Chart.yaml", f"{name!r} is not a chart's name")
        if repository.startswith("file://"):
            local = read_chart(Path(chart.source, repository.removeprefix("file://")))
            added |= {f"charts/{name}/{file}": content for file, content in local.files.items()}
        else:
            version = _version(str(dependency.get("version") or ""), locked.get(name))
            added[f"charts/{name}-{len(added)}.tgz"] = await _fetch(chart, helm, cache, repository, name, version)
    return chart.with_files(added)


def _version(wanted: str, locked: Json) -> str:
    """Chart.lock settles a range, unless Chart.yaml has moved on since."""
    from addon_operator.modules.versions import Constraint

    with suppress(ValueError):
        if locked and Constraint(wanted or "*").allows(str(locked)):
            return str(locked)
    return wanted


async def _fetch(chart: Chart, helm: Helm, cache: Path, repository: str, name: str, version: str) -> bytes:
    kept = cache / f"{name}-{hashlib.sha256(f'{repository} {version}'.encode()).hexdigest()[:16]}.tgz"
    if kept.exists():
        return kept.read_bytes()
    source, address = f"{chart.source}/Chart.yaml", urlsplit(repository)
    if address.scheme == "oci":
        where = [f"{repository.rstrip('/')}/{name}", *(["--plain-http"] if _is_loopback(address.hostname) else [])]
    elif address.scheme == "https" or (address.scheme == "http" and _is_loopback(address.hostname)):
        where = [name, f"--repo={repository}"]
    else:
        raise InvalidInput(source, f"dependency {name} is not in charts/, and its repository is not https:// or oci://")
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        try:
            await helm.run(["pull", *where, f"--version={version}", f"--destination={folder}"], FETCH_SECONDS)
        except HelmFailed as error:
            raise HelmFailed(f"{source}: cannot fetch dependency {name} {version}: {error}") from None
        next(Path(folder).iterdir()).rename(kept)
    return kept.read_bytes()


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False
