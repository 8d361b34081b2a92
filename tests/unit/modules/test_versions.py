import pytest

from addon_operator.modules.versions import Constraint


@pytest.mark.parametrize(
    ("constraint", "version", "allowed"),
    [
        (">= 1.28", "v1.30.2-eks-1", True),
        (">= 1.30.2", "v1.30.2-gke.100", True),
        ("< 1.30", "v1.30.0-eks-1", False),
        (">= 1.28.0-0", "1.28.0-alpha", True),
        (">= 1.0.0-rc.10", "1.0.0-rc.9", False),
        ("> 1.0.0-rc.1", "1.0.0", True),
        (">= 1.28", "1.30+", True),
        ("*", "latest", False),
    ],
)
def test_pre_releases_and_providers_builds(constraint, version, allowed):
    assert Constraint(constraint).allows(version) is allowed


@pytest.mark.parametrize("text", ["", "latest", ">=", ">> 1", "1.2.3.4", "1 ||", ">= 1,", "== 1", "1 and 2"])
def test_bad_constraints(text):
    with pytest.raises(ValueError, match="not a version constraint"):
        Constraint(text)
