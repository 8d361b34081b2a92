"""Which modules are enabled, and which may be uninstalled. These are decisions only: scripts are run elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from addon_operator.modules.catalog import Module
from addon_operator.modules.names import values_key
from addon_operator.values.config_layers import SectionConfig


class EnabledState(Enum):
    ENABLED = auto()
    DISABLED = auto()  # the only standing that ever leads to an uninstall
    SCRIPT_SAID_NO_ONCE = auto()  # its script said false once, and is asked again when its order is reached
    DISABLED_KEEP_RELEASE = auto()  # disabled, but its release is left as it is
    UNDECIDED = auto()  # its script failed, or has not answered yet
    INVALID = auto()  # its own files are wrong
    WAITING = auto()  # for valid configuration, or for a requirement that is neither enabled nor disabled


@dataclass(frozen=True)
class Enablement:
    state: EnabledState
    reason: str = ""
    explicit: bool = False  # a `false` in config values, which no hook can overrule later
    by_script: bool = False
    warning: str = ""


class Flags(NamedTuple):
    on: bool
    source: str | None  # the extender that had the last word
    ask_script: bool


@dataclass(frozen=True)
class ScriptAnswer:
    """A script's answer. `enabled` is None if it failed, and then `reason` is the error."""

    enabled: bool | None
    reason: str = ""
    twice: bool = False


@dataclass(frozen=True)
class Candidate:
    module: Module
    configured: SectionConfig
    dynamic_flag: bool | None = None
    from_go: bool = False  # it has a release that the Go operator made


def by_flags(
    module: Module, dynamic: bool | None, config: bool | None, extenders: Sequence[str], *, own_flag: bool = True
) -> Flags:
    static = module.own_flag if own_flag and module.own_flag is not None else module.common_flag
    opinions = {"Static": static, "DynamicallyEnabled": dynamic, "KubeConfig": config}
    flags = Flags(False, None, False)
    for extender in extenders:
        if extender == "ScriptEnabled":
            flags = flags._replace(ask_script=flags.on and module.script is not None)
        elif (opinion := opinions[extender]) is not None:
            flags = Flags(opinion, extender, False)
    return flags


def before_script(
    candidate: Candidate,
    earlier: Mapping[str, tuple[Module, Enablement]],
    extenders: Sequence[str],
    kubernetes: str,
) -> Enablement:
    """All that does not take the script. If the result is enabled `by_script`, pass it on to `after_script`."""
    module, configured = candidate.module, candidate.configured
    flags = by_flags(module, candidate.dynamic_flag, configured.enabled, extenders)
    warning = ""
    if candidate.from_go and not flags.on:
        as_go = by_flags(module, candidate.dynamic_flag, configured.enabled, extenders, own_flag=False)
        if as_go.on:
            flags, warning = as_go, "the flag in its own values.yaml is ignored, as the Go operator made its release"
    if module.problems:
        # With no flag anywhere, the one that enables it may be in the very file that cannot be read.
        surely_off = not flags.on and flags.source is not None
        return Enablement(
            EnabledState.DISABLED_KEEP_RELEASE if surely_off else EnabledState.INVALID,
            "; ".join(map(str, module.problems)),
        )
    if not configured.usable:
        surely_off = not flags.on and configured.flag_known
        return Enablement(
            EnabledState.DISABLED_KEEP_RELEASE if surely_off else EnabledState.WAITING, configured.problem or ""
        )
    if not flags.on:
        return _switched_off(candidate, flags)
    return _unmet_requirement(candidate, earlier, kubernetes) or Enablement(
        EnabledState.ENABLED, by_script=flags.ask_script, warning=warning
    )


def _switched_off(candidate: Candidate, flags: Flags) -> Enablement:
    module = candidate.module
    flag = f"{module.key}Enabled"
    if flags.source is None and candidate.from_go and module.key != values_key(module.folder_name):
        reason = f"module.yaml renames its flag to {flag}, which is not set"
        return Enablement(
            EnabledState.DISABLED_KEEP_RELEASE,
            reason,
            warning=f"its release stays, as the Go operator made it: {reason}",
        )
    where = {"Static": "in values.yaml", "DynamicallyEnabled": "by a global hook", "KubeConfig": "in config values"}
    reason = f"{flag} is set to false {where[flags.source]}" if flags.source else f"{flag} is not set"
    return Enablement(EnabledState.DISABLED, reason, explicit=flags.source == "KubeConfig")


def _unmet_requirement(
    candidate: Candidate, earlier: Mapping[str, tuple[Module, Enablement]], kubernetes: str
) -> Enablement | None:
    definition, file = candidate.module.definition, candidate.module.path / "module.yaml"
    if definition.kubernetes and not definition.kubernetes.allows(kubernetes):
        return Enablement(
            EnabledState.DISABLED_KEEP_RELEASE,
            f"{file} requires Kubernetes {definition.kubernetes.text}, and this is {kubernetes}",
        )
    found = []
    for requirement in definition.requires:
        if requirement.name not in earlier:
            continue  # optional, or discovery would have made it a problem
        required, enablement = earlier[requirement.name]
        needs = f"{file} requires module {required.name}"
        if enablement.state is EnabledState.ENABLED:
            if not requirement.constraint.allows(version := required.version or "0.0.0"):
                found.append(
                    Enablement(
                        EnabledState.DISABLED_KEEP_RELEASE,
                        f"{needs} {requirement.constraint.text}, which is at {version}",
                    )
                )
        elif not requirement.optional:
            found.append(_follow(enablement, needs, candidate.from_go))
    return min(found, key=lambda enablement: enablement.state is not EnabledState.DISABLED, default=None)


def _follow(required: Enablement, needs: str, from_go: bool) -> Enablement:
    if required.state not in (
        EnabledState.DISABLED,
        EnabledState.SCRIPT_SAID_NO_ONCE,
        EnabledState.DISABLED_KEEP_RELEASE,
    ):
        return Enablement(EnabledState.WAITING, f"{needs}, which cannot run")
    reason = f"{needs}, which is disabled"
    if required.state is not EnabledState.DISABLED:
        return Enablement(EnabledState.DISABLED_KEEP_RELEASE, reason)
    if from_go:
        return Enablement(
            EnabledState.DISABLED_KEEP_RELEASE,
            reason,
            warning=f"its release stays, as the Go operator made it: {reason}",
        )
    return Enablement(EnabledState.DISABLED, reason, explicit=required.explicit)


def after_script(enablement: Enablement, said: ScriptAnswer | None) -> Enablement:
    if said is None:
        return Enablement(EnabledState.UNDECIDED, "its enabled script is running", by_script=True)
    if said.enabled is None:
        return Enablement(EnabledState.UNDECIDED, said.reason, by_script=True)
    if said.enabled:
        return enablement
    reason = f"its enabled script said false: {said.reason}".removesuffix(": ")
    return Enablement(EnabledState.DISABLED if said.twice else EnabledState.SCRIPT_SAID_NO_ONCE, reason, by_script=True)


def counts_as_enabled(enablement: Enablement, present: bool) -> bool:
    """A module in doubt that is still installed stays in `enabledModules`, so that others do not react to a fault."""
    in_doubt = enablement.state in (EnabledState.UNDECIDED, EnabledState.INVALID, EnabledState.WAITING)
    return enablement.state is EnabledState.ENABLED or (in_doubt and present)
