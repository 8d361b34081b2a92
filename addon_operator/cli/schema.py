"""`addon-operator schema`."""

import click

from addon_operator.cli.options import setting_options, settings_from


@click.command()
@click.argument("subject", type=click.Choice(["module", "hook", "config"]))
@setting_options("modules_dirs", "global_hooks_dir")
def schema(subject: str, **flags: str | None) -> None:
    """Print the JSON Schema of module.yaml, of a hook's configuration, or of your modules' ModuleConfigs.

    \b
    Examples:
      addon-operator schema config > moduleconfig.schema.json
      addon-operator schema module > module.schema.json
      # Then, as the first line of modules/010-demo/module.yaml:
      # yaml-language-server: $schema=../../module.schema.json
    """
    import json

    if subject == "config":
        from addon_operator.authoring.config_schema import module_config_schema
        from addon_operator.modules.catalog import discover, no_modules

        settings = settings_from(flags)
        if not (catalog := discover(settings)).modules:
            raise no_modules(settings)
        click.echo(json.dumps(module_config_schema(catalog), indent=2))
        return
    if any(text is not None for text in flags.values()):
        raise click.UsageError("only `schema config` reads your modules, so only it takes these flags")
    if subject == "module":
        from addon_operator.modules.definition import JSON_SCHEMA
    else:
        from addon_operator.hooks.config.parse import JSON_SCHEMA

    click.echo(json.dumps(JSON_SCHEMA, indent=2))
