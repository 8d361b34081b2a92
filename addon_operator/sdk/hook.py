"""Declares a hook's bindings, and calls the handler of each binding context.

The operator checks the resulting configuration as it does any hook's, so only what it cannot see is checked here.
"""

from __future__ import annotations

import os
import sys

from addon_operator.sdk import webhooks
from addon_operator.sdk.changes import dumps
from addon_operator.sdk.context import Context
from addon_operator.sdk.files import Run, read
from addon_operator.sdk.outputs import given

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, Literal, TypeAlias

    Handler: TypeAlias = Callable[[Context], None]
    Decorator: TypeAlias = Callable[[Handler], Handler]
    # Labels that must all match, or expressions of `key`, `operator` and `values`.
    Labels: TypeAlias = Mapping[str, str] | Sequence[Mapping[str, Any]]

_LISTS = {
    "Schedule": "schedule",
    "Synchronization": "kubernetes",
    "Event": "kubernetes",
    "Validating": "kubernetesValidating",
    "Mutating": "kubernetesMutating",
    "Conversion": "kubernetesCustomResourceConversion",
}


class Hook:
    """Make one, decorate functions with its bindings, and end the file with `hook.run()`."""

    def __init__(self, *, timeout: str | None = None, min_interval: str | None = None, burst: int = 1) -> None:
        """Durations are written like `1m30s`. `min_interval` and `burst` limit how often the hook runs."""
        self.config: dict[str, Any] = {"configVersion": "v1"}
        rate = given(executionMinInterval=min_interval, executionBurst=burst) if min_interval else {}
        if settings := rate | given(executionTimeout=timeout):
            self.config["settings"] = settings
        self._handlers: dict[tuple[str, str], list[Handler]] = {}

    def on_startup(self, order: int = 10) -> Decorator:
        return self._ordered("onStartup", order)

    def before_all(self, order: int = 10) -> Decorator:
        return self._ordered("beforeAll", order)

    def after_all(self, order: int = 10) -> Decorator:
        return self._ordered("afterAll", order)

    def before_helm(self, order: int = 10) -> Decorator:
        return self._ordered("beforeHelm", order)

    def after_helm(self, order: int = 10) -> Decorator:
        return self._ordered("afterHelm", order)

    def before_delete_helm(self, order: int = 10) -> Decorator:
        return self._ordered("beforeDeleteHelm", order)

    def after_delete_helm(self, order: int = 10) -> Decorator:
        return self._ordered("afterDeleteHelm", order)

    def schedule(
        self,
        name: str,
        *,
        crontab: str,
        queue: str | None = None,
        allow_failure: bool | None = None,
        group: str | None = None,
        snapshots: Sequence[str] = (),
    ) -> Decorator:
        return self._listed(
            "schedule", name, group, snapshots, crontab=crontab, queue=queue, allowFailure=allow_failure
        )

    def kubernetes(
        self,
        name: str,
        *,
        kind: str,
        api_version: str | None = None,
        names: Sequence[str] | None = None,
        labels: Labels | None = None,
        fields: Mapping[str, str] | Sequence[Mapping[str, str]] | None = None,
        namespaces: Sequence[str] | None = None,
        namespace_labels: Labels | None = None,
        jq_filter: str | None = None,
        events: Sequence[Literal["Added", "Modified", "Deleted"]] | None = None,
        on_synchronization: bool | None = None,
        wait_for_synchronization: bool | None = None,
        keep_objects: bool | None = None,
        queue: str | None = None,
        allow_failure: bool | None = None,
        group: str | None = None,
        snapshots: Sequence[str] = (),
    ) -> Decorator:
        """Watch objects. Called on its own, not as a decorator, it only keeps a snapshot for other bindings."""
        if fields is not None and hasattr(fields, "items"):
            fields = [{"field": field, "operator": "Equals", "value": value} for field, value in fields.items()]
        return self._listed(
            "kubernetes",
            name,
            group,
            snapshots,
            kind=kind,
            apiVersion=api_version,
            nameSelector=_names(names),
            labelSelector=_labels(labels),
            fieldSelector=None if fields is None else {"matchExpressions": fields},
            namespace=given(nameSelector=_names(namespaces), labelSelector=_labels(namespace_labels)) or None,
            jqFilter=jq_filter,
            executeHookOnEvent=events,
            executeHookOnSynchronization=on_synchronization,
            waitForSynchronization=wait_for_synchronization,
            keepFullObjectsInMemory=keep_objects,
            queue=queue,
            allowFailure=allow_failure,
        )

    def validating(
        self,
        name: str,
        *,
        rules: Sequence[Mapping[str, Any]],
        labels: Labels | None = None,
        namespace_labels: Labels | None = None,
        match_conditions: Sequence[Mapping[str, str]] | None = None,
        failure_policy: Literal["Fail", "Ignore"] | None = None,
        side_effects: Literal["None", "NoneOnDryRun"] | None = None,
        timeout_seconds: int | None = None,
        snapshots: Sequence[str] = (),
    ) -> Decorator:
        """The request is allowed unless the handler raises `Deny`, or fails."""
        webhook = _webhook(labels, namespace_labels, match_conditions, failure_policy, side_effects, timeout_seconds)
        return self._listed("kubernetesValidating", name, None, snapshots, rules=rules, **webhook)

    def mutating(
        self,
        name: str,
        *,
        rules: Sequence[Mapping[str, Any]],
        labels: Labels | None = None,
        namespace_labels: Labels | None = None,
        match_conditions: Sequence[Mapping[str, str]] | None = None,
        failure_policy: Literal["Fail", "Ignore"] | None = None,
        side_effects: Literal["None", "NoneOnDryRun"] | None = None,
        timeout_seconds: int | None = None,
        snapshots: Sequence[str] = (),
    ) -> Decorator:
        """Like `validating`, and the handler's edits to `context.object` are applied to the object."""
        webhook = _webhook(labels, namespace_labels, match_conditions, failure_policy, side_effects, timeout_seconds)
        return self._listed("kubernetesMutating", name, None, snapshots, rules=rules, **webhook)

    def conversion(
        self, name: str, *, crd: str, from_version: str, to_version: str, snapshots: Sequence[str] = ()
    ) -> Decorator:
        """The handler is called for each object and edits `context.object`. Its `apiVersion` is set afterwards."""
        steps = [{"fromVersion": from_version, "toVersion": to_version}]
        return self._listed(_LISTS["Conversion"], name, None, snapshots, crdName=crd, conversions=steps)

    def run(self) -> None:
        """Print the configuration if asked with `--config`, or else handle the operator's binding contexts."""
        if sys.argv[1:] == ["--config"]:
            print(dumps(self._final_config()))
            return
        if "BINDING_CONTEXT_PATH" not in os.environ:
            sys.exit(f"{sys.argv[0]} is a hook, which addon-operator runs. To see its bindings, pass --config.")
        run = Run()
        for raw in read("BINDING_CONTEXT_PATH"):
            context = Context(raw, run)
            if context.type == "Group":
                handlers = self._handlers["group", raw["groupName"]]
            else:
                handlers = self._handlers[_LISTS.get(context.type or "", "order"), context.binding]
            for handler in handlers:
                if context.type in ("Validating", "Mutating"):
                    webhooks.admit(handler, context)
                elif context.type == "Conversion":
                    webhooks.convert(handler, context)
                else:
                    handler(context)
        run.finish()

    def _final_config(self) -> dict[str, Any]:
        for key in set(_LISTS.values()):
            for binding in self.config.get(key, ()):
                if self._handlers[key, binding["name"]] or self._handlers.get(("group", binding.get("group"))):
                    continue
                if key != "kubernetes":
                    raise ValueError(f"the {key} binding {binding['name']!r} has no handler: is an @ missing?")
                binding.update(executeHookOnEvent=[], executeHookOnSynchronization=False)
        return self.config

    def _ordered(self, key: str, order: int) -> Decorator:
        if callable(order):
            raise TypeError(f"the decorator for {key} needs parentheses, as in @hook.on_startup()")
        if self.config.setdefault(key, order) != order:
            raise ValueError(f"a hook has one order for {key}, but both {self.config[key]} and {order} are given")
        return self._register(("order", key))

    def _listed(self, key: str, name: str, group: str | None, snapshots: Sequence[str], **fields: object) -> Decorator:
        if (key, name) in self._handlers:
            raise ValueError(f"two {key} bindings are named {name!r}")
        binding = given(name=name, **fields, group=group, includeSnapshotsFrom=snapshots or None)
        self.config.setdefault(key, []).append(binding)
        return self._register((key, name), *([("group", group)] if group else []))

    def _register(self, *causes: tuple[str, str]) -> Decorator:
        lists = [self._handlers.setdefault(cause, []) for cause in causes]

        def decorate(handler: Handler) -> Handler:
            for handlers in lists:
                if handler not in handlers:
                    handlers.append(handler)
            return handler

        return decorate


def _names(names: Sequence[str] | None) -> dict[str, Any] | None:
    return None if names is None else {"matchNames": names}


def _labels(labels: Labels | None) -> dict[str, Any] | None:
    if labels is None:
        return None
    return {"matchLabels" if hasattr(labels, "items") else "matchExpressions": labels}


def _webhook(
    labels: Labels | None,
    namespace_labels: Labels | None,
    match_conditions: Sequence[Mapping[str, str]] | None,
    failure_policy: str | None,
    side_effects: str | None,
    timeout_seconds: int | None,
) -> dict[str, Any]:
    return given(
        labelSelector=_labels(labels),
        namespace=given(labelSelector=_labels(namespace_labels)) or None,
        matchConditions=match_conditions,
        failurePolicy=failure_policy,
        sideEffects=side_effects,
        timeoutSeconds=timeout_seconds,
    )
