import pytest

from addon_operator.modules.catalog import discover
from addon_operator.settings import Settings


@pytest.fixture
def scan(tmp_path):
    """Write files under the first modules directory (a name that ends in / is a directory), and discover."""

    def run(files, directories=("modules",), **options):
        for name, text in files.items():
            path = tmp_path / "modules" / name
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                path.write_text(text)
        defaults = {"modules_dir_is_default": False, "global_hooks_dir_is_default": True}
        paths = {
            "modules_dirs": tuple(tmp_path / name for name in directories),
            "global_hooks_dir": tmp_path / "global",
        }
        return discover(Settings(**defaults | paths | options))

    return run
