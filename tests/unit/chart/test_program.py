"""How helm is run."""

import pytest

from addon_operator.chart.helm import HelmFailed, concurrency


def test_helm_processes_fit_the_containers_limits(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000")
    assert concurrency(tmp_path) == 1
    (tmp_path / "cpu.max").unlink()
    (tmp_path / "memory.max").write_text(str(256 * 2**20))
    assert concurrency(tmp_path) == 1


@pytest.mark.parametrize(
    ("said", "is_outage"),
    [
        ('error calling lookup: Get "https://192.0.2.1/api/v1/configmaps/a": EOF', True),
        ("Kubernetes cluster unreachable: the server is currently unable to handle the request", True),
        ("execution error at (app/templates/a.yaml:1:3): give a password", False),
    ],
)
def test_an_outage_is_told_from_a_fault_of_the_chart(said, is_outage):
    assert HelmFailed(said).is_outage == is_outage
