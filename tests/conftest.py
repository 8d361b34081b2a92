"""Fixtures for tests on the real control plane. Each pytest process starts one, when a test first asks for it."""

import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.harness import Cluster, Operator, Proxy, Tree, use_toolchain  # noqa: E402

collect_ignore = ["cluster"]  # they need a node: `make test-cluster`


@pytest.fixture(scope="session")
def tools():
    """helm, kubectl and jq are on PATH. HELM=3 selects Helm 3."""
    return use_toolchain()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(autouse=True)
def _revive_apiserver(request):
    """A test that fails while it has the API server stopped must not take the later ones with it."""
    shared = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    yield
    if shared:
        shared.revive()


@pytest.fixture
def collector(cluster):
    """For a test that says that data is kept."""
    with cluster.collecting():
        yield


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster) as running:
        yield running


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def op(cluster, tree):
    """Not started yet, and with an empty ConfigMap. The end of its log is shown if the test fails."""
    with Operator(cluster, tree) as operator:
        operator.configure()
        yield operator
        print(operator.log()[-8000:])
