"""`addon-operator schema`."""

import click


@click.command()
@click.argument("subject", type=click.Choice(["module", "hook"]))
def schema(subject: str) -> None:
    """Print the JSON Schema of module.yaml, or of a hook's configuration, for editors.

    \b
    Example:
      addon-operator schema module > module.schema.json
      # Then, as the first line of modules/010-demo/module.yaml:
      # yaml-language-server: $schema=../../module.schema.json
    """
    import json

    if subject == "module":
        from addon_operator.modules.definition import JSON_SCHEMA
    else:
        from addon_operator.hooks.config.parse import JSON_SCHEMA

    click.echo(json.dumps(JSON_SCHEMA, indent=2))
