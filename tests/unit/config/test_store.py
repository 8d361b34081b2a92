import pytest

from addon_operator.config.store import AGAINST_PRUNING, is_empty_copy


@pytest.mark.parametrize(
    ("annotations", "data", "uid_with_content", "expected"),
    [
        (AGAINST_PRUNING, {}, "old", True),
        (AGAINST_PRUNING | {"other": "x"}, None, "old", True),
        (AGAINST_PRUNING, {"global": ""}, "old", False),
        (AGAINST_PRUNING, {}, "new", False),  # someone emptied it
        (AGAINST_PRUNING, {}, None, False),
        (None, {}, "old", False),  # someone made it by hand, to say that it is meant to be empty
    ],
)
def test_a_config_map_that_came_back_empty_from_the_manifests(annotations, data, uid_with_content, expected):
    metadata = {"uid": "new"} | ({"annotations": annotations} if annotations else {})
    assert is_empty_copy({"metadata": metadata, "data": data}, uid_with_content) is expected
