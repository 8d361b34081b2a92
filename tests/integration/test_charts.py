"""What helm is given of a chart and its dependencies."""

import base64
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from addon_operator.filters.pool import Filters
from addon_operator.helm.program import Helm, HelmFailed
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.helm.render.renderer import Renderer
from addon_operator.modules.catalog import discover
from addon_operator.settings import Settings
from tests.harness import crd

HEAD = {"apiVersion": "v2", "version": "1.0.0"}


@pytest.fixture
async def renderer(tree, monkeypatch):
    monkeypatch.setenv("HELM_CONFIG_HOME", str(tree.root / "helm"))
    async with Filters() as filters:
        yield Renderer(Settings(), Helm(Settings(), tree.root), filters, tree.root / "cache")


async def inputs(renderer, tree, **values):
    module = discover(Settings(modules_dirs=(tree.modules,), global_hooks_dir=tree.global_hooks)).find("app")
    return await renderer.inputs(module, {"global": {}, "app": values}, None, ReleaseKey("default", "app"))


async def rendered(renderer, tree):
    manifest = await renderer.render(await inputs(renderer, tree), None)
    return {object["metadata"]["name"] for object in manifest.objects}


def depend_on_sub(tree, repository):
    path, dependency = tree.module("app"), {"name": "sub", "version": "1.0.0", "repository": repository}
    tree.write(path / "Chart.yaml", HEAD | {"name": "app", "dependencies": [dependency]})
    tree.write(path / ".helmignore", "hooks\n*.tgz\n")
    tree.write("sub/Chart.yaml", HEAD | {"name": "sub"})
    tree.write("sub/templates/hooks/a.yaml", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "sub"}})


async def test_helmignore_does_not_reach_into_a_dependency(renderer, tree):
    depend_on_sub(tree, "file://../../sub")
    assert await rendered(renderer, tree) == {"app", "sub"}


class PrivateRepository(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers.get("Authorization") != "Basic " + base64.b64encode(b"me:test").decode():
            return self.send_error(401)
        return super().do_GET()


@pytest.mark.parametrize("repository", ["{}/", "@mine", "alias:mine"])
async def test_a_saved_repository_is_used_with_its_login(renderer, tree, repository):
    folder, helm = str(tree.root / "repository"), renderer.helm
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(PrivateRepository, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            depend_on_sub(tree, repository.format(address))
            await helm.run(["package", str(tree.root / "sub"), f"--destination={folder}"])
            await helm.run(["repo", "index", folder])
            await helm.run(["repo", "add", "mine", address, "--username=me", "--password=test"])
            index = (tree.root / "repository/index.yaml").rename(tree.root / "away")
            with pytest.raises(HelmFailed, match=r"(?s)cannot fetch dependency sub.*404"):
                await rendered(renderer, tree)
            index.rename(tree.root / "repository/index.yaml")
            assert await rendered(renderer, tree) == {"app", "sub"}
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("template", "staged"),
    [
        ("", False),
        ('{{ .Files.Get "config.toml" }} {{ $.Files.Glob "dashboards/*" }}', False),
        ('{{ .Files.Get (printf "dashboards/%s" .name) }}', False),
        ('{{ .Files.Get "crds/widgets.yaml" }}', True),
        ('{{ .Files.Glob "**.yaml" }}', True),
        ('{{ .Files.Glob "crd*/*" }}', True),
        ("{{ .Files.Get $path }}", True),
        ("{{ range $name, $_ := .Files }}", True),
        ("{{ tpl .Values.app.text . }}", True),
    ],
)
async def test_helm_gets_crds_only_if_a_template_may_read_them(renderer, tree, template, staged):
    path = tree.module("app", template=template + "\n")
    tree.write(path / "Chart.yaml", HEAD | {"name": "app"})
    tree.write(path / "crds/widgets.yaml", crd("example.com", "v1"))
    given = await inputs(renderer, tree, text='{{ .Files.Get "crds/widgets.yaml" }}')
    async with renderer.staged(given) as (folder, _):
        assert (folder / "chart/crds").exists() is staged
    assert "crds/widgets.yaml" in given.chart.files, "it still counts for the digest"
