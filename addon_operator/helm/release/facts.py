"""What a change is worked out from: the facts about each object, and the module's rules. Plain data."""

from dataclasses import dataclass
from enum import Enum, auto

from addon_operator.documents.jsonio import Json
from addon_operator.helm.render.inputs import ReleaseKey
from addon_operator.helm.render.manifests import Identity, Ref, annotations_of

# Stored on users' objects: these names and their meanings must outlive every release of the operator.
KEPT_FROM = "addon-operator.io/kept-from"  # a label
ADDED_KEEP = "addon-operator.io/added-keep"  # the `keep` beside it is ours, and not the user's word
CREATED_FOR = "addon-operator.io/created-for"  # on a Namespace: the release that it was made for

CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
NAMESPACE = ("", "Namespace")
JOB = ("batch", "Job")

_BUILT_IN_GROUPS = {"", "apps", "autoscaling", "batch", "policy"} | {
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
        *("events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling"),
        "storage",
    )
}


def is_custom(ref: Ref) -> bool:
    return ref.group not in _BUILT_IN_GROUPS


class Owner(Enum):
    """Whose a live object is, by Helm's annotations."""

    NOBODY = auto()  # it names no release that exists, or it is a kept object
    THIS_RELEASE = auto()
    ANOTHER_MODULE = auto()
    SOMEONE_ELSE = auto()


@dataclass(frozen=True)
class ObjectFacts:
    """One object that a release lists, is to have, or both."""

    ref: Ref  # with no namespace if its kind has none
    recorded: Json = None  # as the release's records list it
    wanted: Json = None
    live: Json = None
    unfinished: bool = False  # only revisions that did not finish list it
    owner: Owner = Owner.NOBODY
    owner_key: ReleaseKey | None = None
    # Of an object that is leaving:
    needed_by: str = ""  # the other module that ships this CRD, or the release that has objects in this Namespace
    owns_claim: bool = False
    contents: frozenset[Identity] | None = frozenset()  # a CRD's objects; None if they cannot be listed
    # What the API server said in a dry run:
    immutable: str = ""  # the field that cannot be changed
    invalid: str = ""
    untried: bool = False  # for lack of the right
    drifted: bool = False  # it was edited, and an upgrade would undo that

    @property
    def kind(self) -> tuple[str, str]:
        return self.ref.identity[:2]


@dataclass(frozen=True)
class Rules:
    release: ReleaseKey
    own_namespace: str  # the operator's
    delete_data: bool = False
    adopt: bool = False
    replace_immutable: bool = False


def release_named_by(live: Json) -> ReleaseKey:
    """By Helm's annotations. Its parts are empty if the object has none."""
    annotations = annotations_of(live)
    return ReleaseKey(*(annotations.get(f"meta.helm.sh/release-{part}", "") for part in ("namespace", "name")))
