"""`addon-operator module lint`."""

from pathlib import Path

import click

from addon_operator.cli.client import module_names, output_option
from addon_operator.cli.options import config_files_option, setting_options, settings_from


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=module_names)
@output_option("text", "json")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@config_files_option
@setting_options("modules_dirs", "global_hooks_dir", "profiles")
def lint(
    names: tuple[str, ...], output: str, strict: bool, config_files: tuple[Path, ...], **flags: str | None
) -> None:
    """Report every problem that shows without a cluster, and exit 1 on any error.

    With no NAME, check all modules and the global hooks. With no --profile, check the files without any, and then
    with each profile in turn. Hooks are run with --config.

    \b
    Examples:
      addon-operator module lint
      addon-operator module lint log-shipper --strict -o json
    """
    import asyncio
    import json
    from dataclasses import asdict

    from addon_operator.authoring.lint import run as linting
    from addon_operator.authoring.tables import printable

    report = asyncio.run(linting.lint(settings_from(flags), names, config_files))
    errors, warnings = report.count("error"), report.count("warning")
    if output == "json":
        problems = [asdict(finding) for finding in report.findings]
        summary = {"problems": problems, "errors": errors, "warnings": warnings, "modules": report.modules}
        click.echo(json.dumps(summary, indent=2))
    else:
        for finding in report.findings:
            click.echo(printable(str(finding)))
        checked = _counted(len(report.modules), "module")
        click.echo(f"{_counted(errors, 'error')} and {_counted(warnings, 'warning')} in {checked}")
    if errors or (strict and warnings):
        raise SystemExit(1)


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
