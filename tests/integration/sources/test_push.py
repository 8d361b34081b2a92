import os
import shutil
import subprocess

from addon_operator.modules.charts import unpack
from tests.harness import cli
from tests.harness.remotes import Registry


def push(registry, tag="latest", **env):
    return cli("module", "push", f"{registry.url}:{tag}", cwd=registry.tree.root, env=registry.env | env)


def chart(name, **fields):
    return {"apiVersion": "v2", "name": name, "version": "1.0.0"} | fields


async def test_the_same_files_give_the_same_digest_with_the_users_login(tmp_path, follow):
    with Registry(tmp_path / "registry", private=True) as registry:
        tree = registry.tree
        hook = tree.hook(tree.module("010-app"), "hook.sh", onStartup=1)
        (hook.parent / "link").symlink_to("hook.sh")
        first = push(registry, "first")
        assert first.stdout == registry.digest("first") + "\n", first.stderr
        for file in tree.modules.rglob("*"):
            os.utime(file, (1e9, 1e9))
        hook.chmod(0o700)
        for junk in ("010-app/hooks/__pycache__/a.pyc", ".git/config", "010-app/.gitignore"):
            tree.write(f"modules/{junk}", "junk")
        assert push(registry).stdout == first.stdout
        hooks = await follow(registry).fetch() / "010-app/hooks"
        assert (hooks / "link").is_symlink() and (hooks / "link").read_bytes() == hook.read_bytes()
        assert (hooks / "hook.sh").stat().st_mode & 0o777 == 0o755
        refused = push(registry, DOCKER_CONFIG=str(tmp_path), HOME=str(tmp_path))
        assert refused.returncode == 1 and "401 Unauthorized" in refused.stderr


async def test_dependencies_are_packed_and_the_directory_stays_as_it_is(registry, follow):
    tree, charts = registry.tree, f"oci://127.0.0.1:{registry.port}/charts"
    for name in ("local", "remote"):
        tree.write(f"{name}/Chart.yaml", chart(name))
    for command in (["package", "remote"], ["push", "--plain-http", "remote-1.0.0.tgz", charts]):
        subprocess.run(["helm", *command], cwd=tree.root, check=True, capture_output=True)  # noqa: ASYNC221
    app = tree.module("010-app")
    needs = [{"name": "local", "repository": "file://../../local"}, {"name": "remote", "repository": charts}]
    tree.write(app / "Chart.yaml", chart("app", dependencies=[need | {"version": "1.0.0"} for need in needs]))
    done = push(registry)
    assert done.returncode == 0, done.stderr
    packed = await follow(registry).fetch() / "010-app/charts"
    [archive] = packed.glob("*.tgz")
    assert b"name: remote" in unpack(archive.read_bytes(), "")["Chart.yaml"]
    assert (packed / "local/Chart.yaml").is_file() and not (app / "charts").exists()
    tree.write(app / ".helmignore", "*.tgz\n")
    assert ".helmignore: it would hide the dependency charts/remote" in push(registry).stderr


def test_what_an_operator_would_refuse_is_not_pushed(registry):
    def complaint(tag="latest"):
        done = push(registry, tag)
        assert done.returncode == 1 and "Traceback" not in done.stderr and registry.relay.connections == 0
        return done.stderr

    assert "oci://HOST/REPOSITORY:TAG" in complaint("")
    assert "there are no modules" in complaint()
    app = registry.tree.module("010-app")
    (app / "hooks").symlink_to(registry.tree.global_hooks)
    assert "'modules/010-app/hooks' leaves the modules directory" in complaint()
    shutil.rmtree(app)
    registry.tree.write(app / "values.yaml", "app: [")
    assert "010-app/values.yaml" in complaint()


async def test_a_file_that_git_ignores_is_pushed_only_when_asked_for(registry, follow):
    tree = registry.tree
    app = tree.module("010-app")
    subprocess.run(["git", "init", "--quiet", tree.root], check=True)  # noqa: ASYNC221
    tree.write(".gitignore", ".env\n__pycache__/\nChart.lock\n")
    for name in (".env", "hooks/__pycache__/a.pyc", "Chart.lock"):
        tree.write(app / name, "{}")
    refused = push(registry)
    assert "git ignores 010-app/.env, which" in refused.stderr and registry.relay.connections == 0
    done = cli("module", "push", f"{registry.url}:latest", "--with-ignored", cwd=tree.root, env=registry.env)
    assert done.returncode == 0, done.stderr
    assert (await follow(registry).fetch() / "010-app/.env").exists()
