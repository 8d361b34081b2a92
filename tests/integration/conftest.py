import pytest


@pytest.fixture(autouse=True)
def _real_programs(tools):
    """These tests run helm, kubectl and jq."""
