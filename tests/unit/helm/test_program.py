"""How helm is run."""

from addon_operator.helm.program import concurrency


def test_helm_processes_fit_the_containers_limits(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000")
    assert concurrency(tmp_path) == 2
    (tmp_path / "memory.max").write_text(str(256 * 2**20))
    assert concurrency(tmp_path) == 1
