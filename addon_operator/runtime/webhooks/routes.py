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
    checks: dict[str, Check] = field(default_factory=dict)  # by route, which is a path without its secret part
    rules: dict[str, dict[Rule, HookSet]] = field(default_factory=dict)  # by the CRD's name


def webhook_hooks(hooks: HookSet) -> list[Hook]:
    return [hook for hook in hooks.hooks if hook.config.admissions or hook.config.conversions]


def _slug(name: str) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")


def registered_name(binding: Admission) -> str:
    """The API wants a domain name of a mutating webhook too."""
    is_domain = re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?){2,}", binding.name)
    return binding.name if is_domain else f"{_slug(binding.name)}.addon-operator.io"


def route_of(type: str, registered_name: str) -> str:
    return f"/{type.lower()}/{_slug(registered_name)}"


def routes_of(sets: Iterable[HookSet]) -> Routes:
    """Raises if two webhooks of one type have the same name."""
    found = [(hooks, hook) for hooks in sets for hook in hooks.hooks]
    checks = [Check(hooks, hook, binding) for hooks, hook in found for binding in hook.config.admissions]
    routes = Routes()
    for check in checks:
        route = route_of(check.binding.type, registered_name(check.binding))
        if other := routes.checks.get(route):
            raise OperatorError(
                f"{check.hook.path}: the webhook name {check.binding.name} is taken by {other.hook.path}"
            )
        routes.checks[route] = check
    for hooks, hook in found:
        for rule in rules_of([hook]):
            routes.rules.setdefault(rule.binding.crd_name, {})[rule] = hooks
    return routes
