"""`addon-operator module import`."""

from pathlib import Path

import click

from addon_operator.cli.options import setting_options, settings_from


@click.command("import")
@click.argument("release")
@click.option("-n", "--namespace", "home", required=True, help="The release's namespace, as `helm list` takes it.")
@click.option("--name", help="The module's name, which may start with its order.  [default: the release's]")
@click.option("--chart", type=click.Path(path_type=Path), help="A directory or .tgz, for a chart that has subcharts.")
@click.option("--allow-differences", is_flag=True, help="Write the module even if it renders other objects.")
@setting_options("modules_dirs", "kube_config", "kube_context")
def import_release(
    release: str, home: str, name: str | None, chart: Path | None, allow_differences: bool, **flags: str | None
) -> None:
    """Write a module from a release that helm, helmfile or Flux has made.

    The operator can then adopt the release without touching its objects. No secret is written to a file.
    Nothing in the cluster is changed, and no file is overwritten.

    \b
    Example:
      addon-operator module import grafana --namespace monitoring
    """
    import asyncio
    import os
    import re
    from dataclasses import replace

    from addon_operator import logs
    from addon_operator.authoring.importing import run as importing
    from addon_operator.authoring.tables import printable
    from addon_operator.chart.inputs import ReleaseKey
    from addon_operator.install.manifests import NAME as USUAL_NAMESPACE
    from addon_operator.modules.names import NAME

    if not re.fullmatch(rf"{NAME}(\.{NAME})*", release):
        raise click.UsageError(f"{release!r} is not a release's name")
    if not re.fullmatch(NAME, home):
        raise click.UsageError(f"--namespace: {home!r} is not a namespace's name")
    logs.configure("error", "text", timestamps=False)  # or helm's warnings would come again with every render
    settings = settings_from(flags)
    settings = replace(settings, namespace=settings.namespace or USUAL_NAMESPACE)
    name = release.replace(".", "-") if name is None else name
    request = importing.Request(ReleaseKey(home, release), name, chart, allow_differences)
    path, notes = asyncio.run(importing.import_release(settings, request))
    click.echo(f"Created {str(path).removeprefix(os.path.join(os.getcwd(), ''))} from release {request.release}.")
    for note in notes:
        click.echo("\n" + "\n".join(map(printable, note.split("\n"))))
