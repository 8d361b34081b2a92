"""Reading the files of a modules directory, so that whatever goes wrong names the file."""

import os
import stat
from pathlib import Path

from addon_operator.errors import InvalidInput
from addon_operator.values.schema.schemas import Schemas, compile_schemas

LARGEST_FILE = 64 * 2**20


def read(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InvalidInput(path, "is not a regular file")
        if status.st_size > LARGEST_FILE:
            raise InvalidInput(path, f"is larger than the limit of {LARGEST_FILE >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(path, f"cannot be read: {error.strerror}") from None


def read_optional(path: Path) -> bytes | None:
    """None if there is no such file. A link that leads nowhere is an error: somebody meant there to be one."""
    try:
        path.lstat()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InvalidInput(path.parent, f"cannot be read: {error.strerror}") from None
    return read(path)


def read_schemas(directory: Path) -> Schemas:
    """The schemas in `openapi/` of a module or of the global hooks directory."""
    config, values = (directory / "openapi" / name for name in ("config-values.yaml", "values.yaml"))
    return compile_schemas(
        config if os.path.lexists(config) else None, values if os.path.lexists(values) else None, read
    )
