"""`jsonpatch`: try a patch outside the operator, or use one in a hook."""

import click


@click.group()
def jsonpatch() -> None:
    """Work with JSON Patch (RFC 6902).

    \b
    Example:
      addon-operator jsonpatch apply '{"op": "remove", "path": "/a"}' <values.json
    """


@jsonpatch.command()
@click.argument("patch")
def apply(patch: str) -> None:
    """Apply PATCH to the JSON on stdin, and print the result.

    PATCH is the patch text itself: an operation, an array of operations, or several of either. If an operation
    fails, nothing is printed and the error names it.

    \b
    Example:
      echo '{"list": [1]}' | addon-operator jsonpatch apply '[{"op": "add", "path": "/list/-", "value": 2}]'
    """
    import os
    import sys

    from addon_operator.documents import jsonio
    from addon_operator.errors import InvalidInput
    from addon_operator.values.patches import apply_patch

    if not patch.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        hint = f'; for the content of a file, pass "$(cat {patch})"' if os.path.isfile(patch) else ""
        raise InvalidInput("PATCH", f"expected a JSON operation or an array of operations{hint}")
    values = jsonio.load_stream(os.fsencode(patch), "PATCH")
    operations = [operation for value in values for operation in (value if isinstance(value, list) else [value])]
    documents = jsonio.load_stream(sys.stdin.buffer.read(), "stdin")
    if len(documents) != 1:
        raise InvalidInput("stdin", f"expected one JSON value, found {len(documents)}")
    click.echo(jsonio.dumps(apply_patch(documents[0], operations, "PATCH")))
