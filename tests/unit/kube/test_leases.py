"""Who shares a Lease, and who counts as the same holder."""

from dataclasses import replace

from addon_operator.kube.leases import LEASE, identity_of, lease_name
from addon_operator.settings import Settings

USUAL = Settings(namespace="ns")


def test_each_config_map_has_a_lease_except_under_high_availability():
    other = replace(USUAL, config_map="other")
    assert lease_name(USUAL) == lease_name(replace(other, high_availability=True)) == LEASE
    assert lease_name(other) == f"{LEASE}.other"
    assert lease_name(replace(USUAL, config_map="ab." * 84 + "a"))[-1].isalpha()


def test_processes_that_can_run_at_once_differ():
    changes = [{}, {"listen_port": 1}, {"listen_address": "127.0.0.1"}, {"pod": "a"}, {"pod": "b"}]
    assert len({identity_of(replace(USUAL, **change)) for change in changes}) == len(changes)
