"""`addon-operator module push`."""

from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import click

from addon_operator.cli.options import setting_options, settings_from
from addon_operator.errors import InvalidInput, InvalidInputs

if TYPE_CHECKING:
    from addon_operator.modules.catalog import Module
    from addon_operator.settings import Settings


@click.command()
@click.argument("url", metavar="oci://HOST/REPOSITORY:TAG")
@click.option(
    "--with-ignored", is_flag=True, help="Pack files that git ignores too, such as hooks that you have built."
)
@setting_options("modules_dirs")
def push(url: str, with_ignored: bool, **flags: str | None) -> None:
    """Push the modules directory to an OCI registry, and print its digest.

    The charts' dependencies are packed too, and the same files give the same digest. It uses your login from
    `docker login` or `crane auth login`.

    \b
    Example:
      addon-operator module push oci://registry.example/platform:1.4.0
    """
    import asyncio

    from addon_operator.authoring import toolchain
    from addon_operator.modules.catalog import discover, no_modules
    from addon_operator.sources import pushing

    target, settings = pushing.parse_target(url), settings_from(flags)
    if len(settings.modules_dirs) != 1:
        raise click.UsageError("a source has one modules directory; name it with --modules-dir")
    directory, modules = settings.modules_dirs[0].resolve(), discover(settings).modules
    if not modules:
        raise no_modules(settings)
    if problems := [problem for module in modules for problem in module.problems]:
        raise InvalidInputs(problems)
    if not with_ignored and (ignored := pushing.ignored_by_git(directory)):
        names = ", ".join(ignored[:5]) + f" and {len(ignored) - 5} more" * (len(ignored) > 5)
        way_on = "move them away, or add --with-ignored if they belong to the modules"
        raise InvalidInput(directory, f"nothing was pushed, as git ignores {names}, which may be private; {way_on}")
    added: dict[PurePath, bytes] = {}
    for module in modules:
        added |= asyncio.run(_missing_dependencies(module, directory, settings))
    toolchain.provide(["crane"])
    click.echo(asyncio.run(pushing.push(directory, added, target)))


async def _missing_dependencies(module: "Module", directory: Path, settings: "Settings") -> dict[PurePath, bytes]:
    """The files that the chart's `charts/` lacks, by their paths in the modules directory."""
    import tempfile

    from addon_operator.chart import dependencies
    from addon_operator.chart.declared import declared
    from addon_operator.chart.files import read_module_chart
    from addon_operator.chart.helm import Helm
    from addon_operator.chart.ignore import Ignore

    if not module.chart:
        return {}
    if not module.chart.is_relative_to(directory):
        raise InvalidInput(module.origin, f"its chart {module.chart} is outside the modules directory")
    if not declared(chart := read_module_chart(module)) and not chart.subcharts:
        return {}
    with tempfile.TemporaryDirectory(prefix="addon-operator-") as scratch:
        # No lasting cache: with one, a range would mean whichever version this machine once fetched.
        whole = await dependencies.complete(chart, Helm(settings, Path(scratch)), Path(scratch, "charts"))
    missing = {PurePath(name): content for name, content in whole.files.items() if name not in chart.files}
    if missing and module.chart.is_file():
        raise InvalidInput(module.chart, "it lacks its dependencies; pack it with `helm package --dependency-update`")
    if (file := module.chart / ".helmignore").exists():
        ignored = Ignore(file.read_text(errors="replace"), str(file)).covers
        for name in (name for name in missing if name.suffix == ".tgz" or name.name == "Chart.yaml"):
            if ignored(str(name), False) or any(ignored(str(folder), True) for folder in name.parents[:-1]):
                raise InvalidInput(file, f"it would hide the dependency {name} from the operator")
    return {module.chart.relative_to(directory) / name: content for name, content in missing.items()}
