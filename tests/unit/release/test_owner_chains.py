import pytest

from addon_operator.release.owner_chains import chains_to
from tests.harness.objects import claim, config_map, custom, deployment, having, manifest, owned_by, stateful_set


def live(item, owner=None):
    item = having(item, uid=item["metadata"]["name"], namespace="apps")
    return owned_by(item, owner) if owner else item


def found(leaving, data, *known):
    """Each chain as what is to be cut loose, from which owner, and its top."""
    chains = chains_to([leaving], [data], known)
    return {(chain.link["metadata"]["name"], chain.link_owner["metadata"]["name"], chain.top) for chain in chains}


WEB = live(deployment())


def test_a_chain_of_built_in_objects_is_cut_at_the_data_and_any_other_above_its_highest_custom_resource():
    between = live(config_map("between"), WEB)
    assert found(WEB, live(claim(), between), between) == {("ledger", "between", "web")}
    high = live(custom("Machine", "high"), between)
    low = live(custom("Machine", "low"), high)
    assert found(WEB, live(claim(), low), low, high, between) == {("high", "between", "web")}


def test_a_circle_of_owners_ends_and_an_owner_of_the_same_name_is_another():
    first = live(config_map("first"), live(config_map("second")))
    assert not found(WEB, live(claim(), first), first, live(config_map("second"), first))
    assert not found(WEB, live(claim(), having(WEB, uid="former")))


@pytest.mark.parametrize(
    ("name", "its_own"), [("data-db-0", True), ("data-db-12", True), ("data-db-x-0", False), ("data-db-", False)]
)
def test_a_stateful_set_has_its_claims_by_name(name, its_own):
    machine = live(custom("Machine", "machine"))
    database = live(stateful_set(), machine)
    assert bool(found(database, live(claim(name)))) == bool(found(machine, live(claim(name)), database)) == its_own
    assert not found(database, having(live(claim(name)), namespace="other"))


def test_only_the_claim_of_an_ephemeral_volume_goes_with_its_pod():
    pod = live(manifest("v1", "Pod", "run", spec={"volumes": [{"name": "tmp", "ephemeral": {}}, {"name": "db"}]}), WEB)
    assert not found(WEB, live(claim("run-tmp"), pod), pod)
    assert found(WEB, live(claim("run-db"), pod), pod) == {("run-db", "run", "web")}
