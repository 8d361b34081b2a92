"""`exclusiveGroup`: which of the modules that share one may be installed. It never uninstalls any."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from addon_operator.modules.catalog import Module
from addon_operator.modules.enabling import EnabledState, Enablement

_OFF = (EnabledState.DISABLED, EnabledState.DISABLED_KEEP_RELEASE)


def within_group(
    module: Module,
    enablement: Enablement,
    earlier: Mapping[str, tuple[Module, Enablement]],
    installed: Iterable[Module],
) -> Enablement:
    """`installed` are the modules that have started, and whose removal has not ended."""
    group = module.definition.exclusive_group
    if not group or enablement.state is not EnabledState.ENABLED:
        return enablement
    installed = list(installed)
    members = [other.name for other in installed if other.definition.exclusive_group == group]
    others = ", ".join(name for name in members if name != module.name)
    if module.name in members:
        warning = f"its exclusiveGroup {group} has {others} installed too" if others else ""
        return replace(enablement, warning="; ".join(filter(None, (enablement.warning, warning))))
    if others:
        reason = f"it waits until {others}, of its exclusiveGroup {group}, has been disabled and removed"
        return Enablement(EnabledState.DISABLED_KEEP_RELEASE, reason)
    for other in installed:
        if other.name_in_doubt and not other.definition.exclusive_group:
            reason = (
                f"{other.name} is installed, and may be in its exclusiveGroup {group}, as its module.yaml is invalid"
            )
            return Enablement(EnabledState.DISABLED_KEEP_RELEASE, reason)
    # One that is in doubt keeps its place, or a mistake in its files would decide which of them the cluster gets.
    for other, its in earlier.values():
        if other.definition.exclusive_group == group and its.state not in _OFF:
            reason = f"{other.name} comes first in its exclusiveGroup {group}, and is not disabled"
            return Enablement(EnabledState.DISABLED_KEEP_RELEASE, reason)
    return enablement
