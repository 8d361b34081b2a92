"""A start with a saved outline that does not load."""

import pytest

from addon_operator.errors import InvalidInput
from addon_operator.modules.directories import Directories
from addon_operator.modules.source_directory import Outline, SourceDirectory
from addon_operator.settings import Settings


def saved(files):
    return [SourceDirectory("platform", Outline("a" * 40, "modules", files, {}, []))]


def requiring(name):
    return f"requirements: {{modules: {{{name}: '>= 0'}}}}"


@pytest.fixture
def directories(tree):
    tree.module("010-local")
    return Directories(Settings(modules_dirs=(tree.modules,), global_hooks_dir_is_default=True))


@pytest.mark.parametrize(
    "files",
    [
        {"values.yaml": "global: {a"},
        {"values.yaml": "localEnabled: perhaps"},
        {"a/module.yaml": requiring("b"), "b/module.yaml": requiring("a")},
        {"values.yaml": None},
    ],
)
def test_its_fault_is_an_obstacle_and_nothing_is_purged(directories, files):
    catalog = directories.read_for_start(saved(files))
    assert str(catalog.obstacle).startswith("ModuleSource platform: its saved revision cannot be loaded: ")
    assert catalog.purge_blocker and [module.name for module in catalog.modules] == ["local"]


def test_a_fault_in_the_image_is_raised(directories, tree):
    tree.write("modules/values.yaml", "global: {a")
    with pytest.raises(InvalidInput, match=str(tree.modules)):
        directories.read_for_start(saved({"values.yaml": "{}"}))
