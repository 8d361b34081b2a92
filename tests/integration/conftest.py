import pytest

from addon_operator.filters.pool import Filters
from addon_operator.kube.api import Connection, connect
from tests.harness.app import App


@pytest.fixture(autouse=True)
def _real_programs(tools):
    """These tests run helm, kubectl and jq."""


@pytest.fixture
async def app(cluster, tree):
    """Its CRD is removed afterwards, as other tests ask for a Widget without naming a group."""
    async with connect(Connection(kubeconfig=str(cluster.kubeconfig))) as api, Filters() as filters:
        yield (app := App(cluster, tree, api, filters))
        await app.watches.close()
    cluster.request("DELETE", app.objects.path(app.objects.widgets))
