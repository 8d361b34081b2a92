"""The Lease through an outage, without high availability. Its times are cut to a fraction."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from addon_operator.kube.api import Connection, connect
from addon_operator.kube.leases import LEASE
from addon_operator.runtime import leadership
from addon_operator.runtime.leadership import Election
from addon_operator.settings import Settings


@pytest.fixture
async def elections(cluster, proxy, monkeypatch):
    """A leader and a standby, each with the task that ends when its role does."""
    for name, seconds in {"LEASE": 2, "RENEW": 0.2, "RETRY": 0.1, "GIVE_UP": 1}.items():
        monkeypatch.setattr(leadership, f"{name}_SECONDS", seconds)
    namespace = cluster.namespace()
    async with connect(Connection(kubeconfig=str(proxy.kubeconfig))) as api, AsyncExitStack() as stack:
        leader, standby = (Election(api, Settings(namespace=namespace, pod=pod)) for pod in "ab")
        assert await leader.try_to_win() and not await standby.try_to_win()
        for election in (leader, standby):
            stack.push_async_callback(election.close)
        holding, waiting = asyncio.create_task(leader.hold()), asyncio.create_task(standby.win())
        stack.push_async_callback(asyncio.wait, [holding, waiting])
        for task in (holding, waiting):
            stack.callback(task.cancel)
        yield leader, holding, waiting, f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{LEASE}"


async def test_an_outage_longer_than_the_lease_changes_no_role(proxy, elections):
    leader, holding, waiting, _ = elections
    proxy.fail(503)
    assert not (await asyncio.wait([holding, waiting], timeout=2.5))[0]
    proxy.clear()
    await asyncio.wait_for(leader.until_renewed(), 20)
    assert not holding.done() and not waiting.done()


async def test_a_leader_stops_if_another_came_and_went_while_it_was_cut_off(cluster, proxy, elections):
    leader, holding, waiting, lease = elections
    waiting.cancel()
    proxy.fail(503)
    cluster.patch(lease, {"spec": {"holderIdentity": "", "leaseTransitions": 1}})
    proxy.clear()
    await asyncio.wait_for(holding, 20)
    assert not leader.is_leader
