"""Which addresses the servers take."""

import pytest

from addon_operator.runtime.listening import host_to_bind


@pytest.mark.parametrize(("host", "bound"), [("0.0.0.0", None), ("::", None), ("127.0.0.1", "127.0.0.1")])
def test_a_wildcard_means_both_families(host, bound):
    assert host_to_bind(host) == bound
