"""`addon-operator status`."""

import click

from addon_operator.cli.client import operator, operator_options, output_option, show


@click.command()
@output_option("text", "json")
@operator_options
def status(output: str, debug_socket: str | None) -> None:
    """Show each module's phase, and why it fails, waits or is disabled.

    \b
    Examples:
      addon-operator status
      addon-operator status -o json | jq '.modules[] | select(.phase == "Failed")'
    """
    from addon_operator.authoring.tables import status_text

    remote = operator(debug_socket, timeout=30)
    show(remote.get("/status.json") if output == "json" else status_text(remote.json("/status.json")))
