"""Webhooks with `failurePolicy: Fail` that the last process registered.

One whose hook cannot be loaded now must stay and refuse, or a bad update would lift a policy.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from addon_operator.documents.jsonio import Json
from addon_operator.runtime.webhooks.routes import route_of
from addon_operator.values.keys import GLOBAL

HOOKS = "addon-operator.io/hooks"  # on each configuration: {webhook's name: {module: name of the hook's file}}


@dataclass(frozen=True)
class FormerWebhook:
    type: str
    entry: Json  # in its configuration
    owners: Mapping[str, str]  # as in the annotation. If that is missing, all modules that it may be of, with no file

    @property
    def route(self) -> str:
        return route_of(self.type, self.entry["name"])

    def waiting_for(self, skipped: Mapping[str, Collection[str] | None]) -> dict[str, str]:
        """The owners that cannot serve it yet. `skipped` has each module's files that cannot run; None is all."""
        return {
            module: file
            for module, file in self.owners.items()
            if (files := skipped.get(module, ())) is None or (file in files if file else files)
        }


def former_webhooks(type: str, configuration: Json, modules: Collection[str]) -> list[FormerWebhook]:
    noted = {}
    with suppress(KeyError, ValueError, TypeError):
        noted = {
            name: dict(of) for name, of in dict(json.loads(configuration["metadata"]["annotations"][HOOKS])).items()
        }
    anybody = dict.fromkeys((GLOBAL, *modules), "")
    return [
        FormerWebhook(type, entry, noted.get(entry["name"], anybody))
        for entry in (configuration or {}).get("webhooks", ())
        if entry["failurePolicy"] == "Fail"
    ]
