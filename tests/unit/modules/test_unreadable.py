"""Directories that the operator's user may not read. Root may read all, so a run as root acts as another user."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from addon_operator.chart.crd_files import read_crds
from addon_operator.chart.files import read_module_chart
from addon_operator.errors import OperatorError, describe
from addon_operator.modules.catalog import discover
from addon_operator.settings import Settings
from tests.harness import Tree


@pytest.fixture
def tree():
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        yield Tree(Path(root).resolve())


@contextmanager
def unreadable(folder):
    user = os.geteuid()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


def catalog_of(tree):
    return discover(Settings(modules_dirs=(tree.modules,), global_hooks_dir=tree.global_hooks))


@pytest.mark.parametrize("folder", ["templates", "files/deep", "crds", "crds/deep"])
def test_an_unreadable_directory_is_named(tree, folder):
    path = tree.module("app")
    module = catalog_of(tree).find("app")
    with unreadable(path / folder), pytest.raises((OperatorError, OSError)) as raised:
        read_crds(module, None, {}, Settings()) if "crds" in folder else read_module_chart(module)
    assert describe(raised.value) == f"{path / folder}: Permission denied"


def test_an_unreadable_module_is_invalid_and_blocks_the_purge(tree):
    path = tree.module("app")
    with unreadable(path):
        catalog = catalog_of(tree)
    assert str(catalog.find("app").problems[0]) == f"{path}: cannot be read: Permission denied"
    assert catalog.purge_blocker


def test_an_enabled_script_that_only_others_may_run_is_not_ignored(tree):
    script = tree.write(tree.module("app") / "enabled", "#!/bin/sh\n")
    script.chmod(0o454)  # for its group alone
    user, group = os.getuid(), os.getgid()
    os.setresgid(group or 65534, group or 65534, group)
    os.setresuid(user or 65534, user or 65534, user)
    try:
        assert not os.access(script, os.X_OK)
        module = catalog_of(tree).find("app")
    finally:
        os.setresuid(user, user, user)
        os.setresgid(group, group, group)
    assert module.script == script
