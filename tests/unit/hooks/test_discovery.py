import os
import sys

import pytest

from addon_operator.hooks.discovery import find_hook_files

SDK_HOOK = "#!/usr/bin/env python3\nfrom addon_operator.sdk import Hook\n"


def write(root, *names, text="#!/bin/sh\n", mode=0o755):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(mode)


def names(root, is_global=False):
    return [file.name for file in find_hook_files(root, is_global=is_global).files]


def test_what_counts_in_a_module(tmp_path):
    hooks = tmp_path / "hooks"
    write(hooks, "b.sh", "tls/renew.sh", "bundle", "c.yml", "lib.sh", "tls/hooks/deep.sh")
    write(hooks, ".hidden", ".git/x", "lib/x", "tls/lib/x", "tls/venv/x", "a.yaml", "a.json", "a.md", "a.txt")
    write(tmp_path, "enabled", "shared/linked.sh")
    write(hooks, "__pycache__/x.pyc", mode=0o644)
    (hooks / "link.sh").symlink_to("../shared/linked.sh")
    (hooks / "directory").symlink_to("../shared")
    found = find_hook_files(tmp_path, is_global=False)
    expected = ["b.sh", "bundle", "c.yml", "lib.sh", "link.sh", "tls/hooks/deep.sh", "tls/renew.sh"]
    assert [file.name for file in found.files] == [f"hooks/{name}" for name in expected]
    assert [file.command for file in found.files] == [(str(hooks / name),) for name in expected]
    assert not found.skipped


def test_files_that_cannot_run_are_reported(tmp_path):
    write(tmp_path, "hooks/plain.sh", mode=0o644)
    (tmp_path / "hooks/dangling").symlink_to("nowhere")
    (tmp_path / "hooks/loop").symlink_to("loop")
    os.mkfifo(tmp_path / "hooks/pipe", 0o755)
    found = find_hook_files(tmp_path, is_global=False)
    assert not found.files
    assert [os.path.basename(problem.source) for problem in found.skipped] == ["dangling", "loop", "pipe", "plain.sh"]
    assert "chmod +x" in found.skipped[-1].problem


def test_no_directory_is_no_hooks(tmp_path):
    assert names(tmp_path) == names(tmp_path / "absent", is_global=True) == []


def test_global_hooks_and_their_names(tmp_path):
    write(tmp_path, "a.sh", "venv/b.sh", "team/hooks/c.sh", "one/hooks/same.sh", "two/hooks/same.sh")
    assert names(tmp_path, True) == ["a.sh", "hooks/c.sh", "one/hooks/same.sh", "two/hooks/same.sh", "venv/b.sh"]
    write(tmp_path, "hooks/only.sh")
    assert names(tmp_path, True) == ["hooks/only.sh"]


@pytest.mark.parametrize(
    ("name", "text", "is_ours"),
    [
        ("h.py", SDK_HOOK, True),
        ("h", SDK_HOOK, True),
        ("h.py", "import os, addon_operator.sdk as sdk\n", True),
        ("h.py", "from addon_operator import (\n    sdk,\n)\n", True),
        ("h.py", "#!/usr/bin/env python3\n# from addon_operator.sdk import Hook\n", False),
        ("h.sh", "#!/bin/sh\npython3 <<END\nimport addon_operator.sdk\nEND\n", False),
    ],
)
def test_sdk_hooks_run_with_our_interpreter(tmp_path, name, text, is_ours):
    write(tmp_path / "hooks", name, text=text)
    (file,) = find_hook_files(tmp_path, is_global=False).files
    assert file.command == (*([sys.executable] if is_ours else []), str(file.path))


def test_venv(tmp_path):
    hooks = tmp_path / "hooks"
    write(hooks, "a.py", text=SDK_HOOK)
    write(hooks, "b.py", "c.sh", "venv/bin/python3")
    python = str(hooks / "venv/bin/python3")
    a, b, c = find_hook_files(tmp_path, is_global=False).files
    assert [a.command, b.command, c.command] == [(python, str(a.path)), (python, str(b.path)), (str(c.path),)]
    assert (b.env, c.env) == ({"PYTHONHOME": str(hooks / "venv")}, {})
    write(hooks, "venv/pyvenv.cfg")
    assert find_hook_files(tmp_path, is_global=False).files[1].env == {}
    (hooks / "venv/bin/python3").chmod(0o644)
    assert find_hook_files(tmp_path, is_global=False).files[1].command == (str(b.path),)
