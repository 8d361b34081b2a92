"""The annotations of nelm and werf: those that the operator honours, and those that it cannot."""

from collections.abc import Iterable

from addon_operator.chart.manifests import annotations_of, ref_of
from addon_operator.documents.jsonio import Json

_REPLACE = "before-creation-if-immutable"
_ONLY_ABOUT_OUTPUT = ("log-regex", "skip-logs", "show-logs", "show-service-messages", "sensitive", "version")
_HONOURED = {
    "weight": {"0"},
    "resource-policy": {"keep", "skip-delete"},
    "ownership": {"anyone", "release"},
    "delete-policy": {_REPLACE},
    "track-termination-mode": {"NonBlocking", "WaitUntilResourceReady"},
    "fail-mode": {"IgnoreAndContinueDeployProcess", "FailWholeDeployProcessImmediately"},
}


def _words(object: Json, name: str) -> set[str]:
    return {word.strip() for word in str(annotations_of(object).get(f"werf.io/{name}", "")).split(",")} - {""}


def asks_to_keep(object: Json) -> bool:
    return bool(_words(object, "resource-policy") & _HONOURED["resource-policy"]) or "anyone" in _words(
        object, "ownership"
    )


def asks_to_replace(object: Json) -> bool:
    return _REPLACE in _words(object, "delete-policy")


def is_awaited(object: Json) -> bool:
    modes = _words(object, "track-termination-mode") | _words(object, "fail-mode")
    return not modes & {"NonBlocking", "IgnoreAndContinueDeployProcess"}


def not_honoured(objects: Iterable[Json]) -> str:
    """A sentence about the annotations with which nelm would deploy these objects differently, or nothing."""
    found = [
        f"{key} on {ref_of(object, '').title}"
        for object in objects
        for key in annotations_of(object)
        if (name := key.removeprefix("werf.io/")) != key
        and not name.startswith(_ONLY_ABOUT_OUTPUT)
        and not _words(object, name) <= _HONOURED.get(name, set())
    ]
    more = f" and {len(found) - 5} more" if len(found) > 5 else ""
    return f"releases are made by Helm, which ignores {', '.join(found[:5])}{more}" if found else ""
