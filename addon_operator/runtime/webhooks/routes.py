"""Which hook answers at which path."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from addon_operator.errors import OperatorError
from addon_operator.hooks.config.bindings import Admission
from addon_operator.hooks.loading import Hook
from addon_operator.hooks.outputs.reviews import Rule, rules_of
from addon_operator.runtime.dispatch.hook_set import HookSet


class Check(NamedTuple):
    hooks: HookSet
    hook: Hook
    binding: Admission


@dataclass(frozen=True)
class Routes:
    checks: dict[str, Check] = field(default_factory=dict)  # by path
    rules: dict[str, dict[Rule, HookSet]] = field(default_factory=dict)  # by the CRD's name


def webhook_hooks(hooks: HookSet) -> list[Hook]:
    return [hook for hook in hooks.hooks if hook.config.admissions or hook.config.conversions]


def slug(name: str) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")


def routes_of(sets: Iterable[HookSet]) -> Routes:
    """Raises if two webhooks of one type have the same name."""
    found = [(hooks, hook) for hooks in sets for hook in hooks.hooks]
    checks = [Check(hooks, hook, binding) for hooks, hook in found for binding in hook.config.admissions]
    validating = {slug(check.binding.name) for check in checks if check.binding.type == "Validating"}
    routes = Routes()
    for check in checks:
        name = slug(check.binding.name)
        path = f"/hooks/{name}" + ("/mutating" if check.binding.type == "Mutating" and name in validating else "")
        if other := routes.checks.get(path):
            raise OperatorError(
                f"{check.hook.path}: the webhook name {check.binding.name} is taken by {other.hook.path}"
            )
        routes.checks[path] = check
    for hooks, hook in found:
        for rule in rules_of([hook]):
            routes.rules.setdefault(rule.binding.crd_name, {})[rule] = hooks
    return routes
