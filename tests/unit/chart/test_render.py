"""What is made of Helm's output: labels, comparisons, nelm's annotations and masking."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addon_operator.chart import werf
from addon_operator.chart.manifests import annotations_of, joined, labels_of, objects_in
from addon_operator.chart.random_text import differing
from addon_operator.chart.transform import Transform
from addon_operator.release.masking import masked
from addon_operator.values.masking import Masker

TRANSFORM = Transform({"module": "app"}, "operator")
HOOK = {"helm.sh/hook": "pre-install"}


def thing(name="a", kind="ConfigMap", annotations=None, **more):
    metadata = {"name": name} | ({"annotations": annotations} if annotations else {})
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **more}


texts = st.lists(st.sampled_from(["a", "\n", " ", "---", "# Source: x", "yes", "1", "é", ": "]), max_size=5).map(
    "".join
)
things = st.builds(
    thing,
    st.sampled_from(["a", "operator"]),
    st.sampled_from(["ConfigMap", "Namespace"]),
    st.sampled_from([None, {"a": "b"}, HOOK]),
    data=st.dictionaries(texts, texts, max_size=2),
)
lists = st.lists(things, max_size=2).map(lambda items: {"apiVersion": "v1", "kind": "List", "items": items})


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(things | lists, max_size=3))
def test_the_transform_changes_only_metadata_and_twice_gives_the_same(documents):
    text = joined(documents).replace("---\napiVersion", "---\n# Source: app/templates/a.yaml\napiVersion")
    once = TRANSFORM.apply(text)
    assert TRANSFORM.apply(once.text) == once
    assert [object["data"] for object in objects_in(once.text)] == [object["data"] for object in objects_in(text)]
    assert all(labels_of(object) == {"module": "app"} for object in once.objects)
    assert not any(map(labels_of, once.hooks))


def test_the_operators_namespace_is_marked_and_hooks_can_be_left_out():
    text = joined([thing("operator", "Namespace"), thing("other", "Namespace"), thing("hook", annotations=HOOK)])
    manifest = TRANSFORM.apply(text, hooks=False)
    assert [*map(annotations_of, objects_in(manifest.text))] == [{"helm.sh/resource-policy": "keep"}, {}]
    assert len(manifest.hooks) == 1


def secret(password, user="u", **more):
    return thing(data={"password": password, "user": user} | more)


@pytest.mark.parametrize(
    ("first", "second", "other", "names"),
    [
        ([secret("x")], [secret("x")], [secret("x")], []),
        ([secret("x")], [secret("x")], [secret("z")], ["a"]),
        ([secret(1)], [secret(1)], [secret(True)], ["a"]),
        ([secret("x")], [secret("y")], [secret("z")], []),
        ([secret("x")], [secret("y")], [secret("z", "other")], ["a"]),
        ([secret("x")], [secret("y")], [secret("z", more="")], ["a"]),
        ([secret(["x", 1])], [secret(["y", 1])], [secret(["z", 1])], []),
        ([secret(["x", 1])], [secret(["y", 1])], [secret(["z", 2])], ["a"]),
        ([secret(["x", 1])], [secret(["y", 1])], [secret(["z"])], ["a"]),
        ([thing("a"), thing("b")], [thing("b"), thing("a")], [thing("b"), thing("c")], ["a", "c"]),
        # Random names
        ([thing("x")], [thing("y")], [thing("z")], []),
        ([thing("x")], [thing("y")], [], ["x"]),
        ([thing("x")], [thing("y")], [thing("z", "Secret")], ["x", "z"]),
        ([thing("x")], [thing("y")], [thing("w"), thing("z")], ["z"]),
    ],
)
def test_only_what_differs_between_two_renders_is_left_aside(first, second, other, names):
    assert [ref.name for ref in differing(first, second, other, "ns")] == names


def test_hooks_of_one_name_for_different_events_are_each_compared():
    def hooks(image):
        upgrade = thing("migrate", "Job", {"helm.sh/hook": "pre-upgrade"}, image="old")
        return [thing("migrate", "Job", HOOK, image=image), upgrade]

    assert [ref.name for ref in differing(hooks("new"), hooks("new"), hooks("old"), "ns")] == ["migrate"]
    assert not differing(hooks("old"), hooks("old"), hooks("old")[::-1], "ns")


@pytest.mark.parametrize(
    ("name", "value", "effects"),
    [
        ("resource-policy", "keep", {"keep"}),
        ("resource-policy", "skip-delete, skip-update", {"keep", "named"}),
        ("ownership", "anyone", {"keep"}),
        ("ownership", "release", set()),
        ("delete-policy", "before-creation-if-immutable", {"replace"}),
        ("delete-policy", "succeeded", {"named"}),
        ("track-termination-mode", "NonBlocking", {"no wait"}),
        ("fail-mode", "IgnoreAndContinueDeployProcess", {"no wait"}),
        ("weight", "0", set()),
        ("weight", "-10", {"named"}),
        ("deploy-dependency-db", "state=ready", {"named"}),
        ("deploy-on", "install", {"named"}),
        ("skip-logs-for-containers", "a", set()),
    ],
)
def test_nelms_annotations_are_honoured_or_named(name, value, effects):
    object = thing(annotations={f"werf.io/{name}": value, "example.com/weight": "1"})
    said = werf.not_honoured([object])
    found = {"keep": werf.asks_to_keep(object), "replace": werf.asks_to_replace(object), "named": said}
    assert {effect for effect, has in (found | {"no wait": not werf.is_awaited(object)}).items() if has} == effects
    assert not said or said.endswith(f"ignores werf.io/{name} on ConfigMap a")


def test_a_secret_shows_its_keys_and_which_have_changed():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": '{"data": {"a": "1"}}'}
    object = thing(kind="Secret", annotations=applied, data={"a": "1", "b": "2", "new": "3"}, stringData={"c": "4"})
    shown = masked(object, Masker(), thing(kind="Secret", data={"a": "1", "b": "other"}))
    assert shown["data"] == {"a": "***", "b": "*** (changed)", "new": "***"} and shown["stringData"] == {"c": "***"}
    assert [*annotations_of(shown).values()] == ["***"] and object["data"]["a"] == "1"


def test_a_secret_that_a_slip_in_its_template_made_invalid_is_masked_too():
    slipped = thing(kind="Secret", stringData="password:hunter2")
    assert masked(slipped, Masker())["stringData"] == "***"
    assert masked(thing(kind="Secret", stringData={"a": "1"}), Masker(), slipped)["stringData"] == {"a": "***"}


def test_other_kinds_lose_only_known_secrets():
    masker = Masker()
    masker.add(["hunter2"])
    assert masked(thing(data={"url": "db://u:hunter2@h", "b": "c"}), masker)["data"] == {
        "url": "db://u:***@h",
        "b": "c",
    }
