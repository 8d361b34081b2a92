"""Adds the dependencies that Chart.yaml names and `charts/` lacks. Each is fetched once."""

import hashlib
import ipaddress
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from addon_operator.documents import jsonio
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
    lock = chart.yaml("Chart.lock") or chart.yaml("requirements.lock")
    locked = {d.get("name"): d.get("version") for d in lock.get("dependencies") or ()}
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
    source = f"{chart.source}/Chart.yaml"
    if repository.startswith(("@", "alias:")):
        alias = repository.removeprefix("@").removeprefix("alias:")
        if not (repository := (await _saved_repositories(helm)).get(alias, "")):
            raise InvalidInput(source, f"dependency {name} is not in charts/, and `helm repo list` has no {alias!r}")
    kept = cache / f"{name}-{hashlib.sha256(f'{repository} {version}'.encode()).hexdigest()[:16]}.tgz"
    if kept.exists():
        return kept.read_bytes()
    address = urlsplit(repository)
    if address.scheme not in ("oci", "https") and not (address.scheme == "http" and _is_loopback(address.hostname)):
        raise InvalidInput(source, f"dependency {name} is not in charts/, and its repository is not https:// or oci://")
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        try:
            where = await _locate(helm, repository, name, f"{folder}/indexes")
            await helm.run(["pull", *where, f"--version={version}", f"--destination={folder}"], FETCH_SECONDS)
        except HelmFailed as error:
            raise HelmFailed(f"{source}: cannot fetch dependency {name} {version}: {error}") from None
        next(path for path in Path(folder).iterdir() if path.is_file()).rename(kept)
    return kept.read_bytes()


async def _locate(helm: Helm, repository: str, name: str, indexes: str) -> list[str]:
    """The arguments of `helm pull`. It finds a registry's login itself, but a repository's only by the saved name."""
    address, url = urlsplit(repository), repository.rstrip("/")
    if address.scheme == "oci":
        return [f"{url}/{name}", *(["--plain-http"] if _is_loopback(address.hostname) else [])]
    for alias, saved in (await _saved_repositories(helm)).items():
        if saved.rstrip("/") == url:
            await _update_index(helm, alias, indexes)
            return [f"{alias}/{name}", f"--repository-cache={indexes}"]
    return [name, f"--repo={repository}"]


async def _update_index(helm: Helm, alias: str, indexes: str) -> None:
    """The cause of a failure is on helm's standard output, and Helm 3 may then still exit with 0."""
    try:
        said = await helm.run(["repo", "update", alias, f"--repository-cache={indexes}"], FETCH_SECONDS)
    except HelmFailed as error:
        raise HelmFailed(f"{error} {error.stdout}".strip()) from None
    if not Path(indexes, f"{alias}-index.yaml").exists():
        raise HelmFailed(f"helm repo update: {said.strip()}")


async def _saved_repositories(helm: Helm) -> dict[str, str]:
    """The URLs of `helm repo add`, by name."""
    with suppress(HelmFailed, ValueError):  # having none is an error to some versions of Helm
        listed = jsonio.loads(await helm.run(["repo", "list", "--output=json"], FETCH_SECONDS))
        return {entry["name"]: entry["url"] for entry in listed or ()}
    return {}


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False
