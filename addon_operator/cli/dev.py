"""`addon-operator dev`."""

from pathlib import Path

import click

from addon_operator.cli.durations import duration
from addon_operator.cli.options import config_files_option, setting_options, settings_from


@click.command()
@click.option("--once", is_flag=True, help="Exit after the converge; non-zero if a module or global hook fails.")
@click.option("--timeout", type=duration, default="10m", show_default=True, help="The longest that --once waits.")
@config_files_option
@click.option("--helm", type=click.Choice(["3", "4"]), default="4", show_default=True, help="Helm's major version.")
@click.option("--no-node", is_flag=True, help="Leave out the simulated node, so that pods stay pending.")
@click.option("--kube-context", help="Use this cluster of your kubeconfig instead. Its releases stay afterwards.")
@click.option(
    "--namespace", help="The operator's.  [default: addon-operator, or addon-operator-dev with --kube-context]"
)
@setting_options("modules_dirs", "global_hooks_dir", "profiles", "hook_timeout", "log_level")
def dev(
    once: bool,
    timeout: float,
    config_files: tuple[Path, ...],
    helm: str,
    no_node: bool,
    kube_context: str | None,
    namespace: str | None,
    **flags: str | None,
) -> None:
    """Run the modules on a private local control plane, and reload each when you save.

    The first use installs Kubernetes and Helm into your cache. The node is simulated: pods become ready and Jobs
    succeed, but no container runs.

    \b
    Examples:
      addon-operator dev
      addon-operator dev --once --config-map-file ci/config.yaml
    """
    from addon_operator.authoring.dev.run import Request, run

    if kube_context == "":
        raise click.UsageError("--kube-context needs a context's name")
    if kube_context and no_node:
        raise click.UsageError("--no-node is about the local control plane, so it cannot go with --kube-context")
    # Never from the environment: in an installed operator's namespace, ours would purge its releases.
    flags["namespace"] = namespace or ("addon-operator-dev" if kube_context else "addon-operator")
    request = Request(settings_from(flags), flags, once, timeout, int(helm), kube_context, config_files, not no_node)
    raise SystemExit(run(request))
