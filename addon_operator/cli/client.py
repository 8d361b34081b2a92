"""What the commands that ask a running operator have in common."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from addon_operator.cli.options import Command, setting_options, settings_from
from addon_operator.settings import OPTIONS, read_settings

if TYPE_CHECKING:
    from addon_operator.authoring.debug_client import DebugClient

socket_option = setting_options("debug_socket")
secrets_option = click.option("--show-secrets", is_flag=True, help="Do not mask values that are secret.")


def output_option(default: str, *others: str) -> Callable[[Command], Command]:
    formats = click.Choice([default, *others])
    return click.option("-o", "--output", type=formats, default=default, show_default=True, help="Format.")


def module_names(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """For shell completion, so from the directories' names alone."""
    from addon_operator.modules.names import split_folder

    parents = settings_from({"modules_dirs": ctx.params.get("modules_dirs")}).modules_dirs
    folders = [path for parent in parents if parent.is_dir() for path in parent.iterdir() if path.is_dir()]
    names = {split_folder(path.name)[1] for path in folders if not path.name.startswith((".", "_"))}
    return sorted(name for name in names if name.startswith(typed))


name_argument = click.argument("name", shell_complete=module_names)


def socket_path(debug_socket: str | None) -> Path:
    """Reads this one setting, so that a mistake in another does not keep anybody from debugging."""
    environ = {name: os.environ.get(name, "") for name in OPTIONS["debug_socket"].variables}
    return read_settings({"debug_socket": debug_socket}, environ).debug_socket


def operator(debug_socket: str | None, timeout: float | None = 330) -> "DebugClient":
    from addon_operator.authoring.debug_client import DebugClient

    return DebugClient(socket_path(debug_socket), timeout)


def show(body: bytes | str) -> None:
    if body:
        click.echo(body, nl=body[-1:] not in ("\n", b"\n"))
