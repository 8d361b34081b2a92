"""Which modules are enabled, and which may be uninstalled. These are decisions only: scripts are run elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from addon_operator.modules.discovery import Module
from addon_operator.modules.names import values_key
from addon_operator.values.config_layers import SectionConfig


class Standing(Enum):
    ENABLED = auto()
    DISABLED = auto()  # the only standing that ever leads to an uninstall
    VETOED = auto()  # its script said false once, and is asked again when its order is reached
    LEFT = auto()  # disabled, but its release is left as it is
    UNDECIDED = auto()  # its script failed, or has not answered yet
    INVALID = auto()  # its own files are wrong
    WAITING = auto()  # for valid configuration, or for a requirement that is neither enabled nor disabled


@dataclass(frozen=True)
class Verdict:
    standing: Standing
    reason: str = ""
    explicit: bool = False  # a `false` in config values, which no hook can overrule later
    by_script: bool = False
    warning: str = ""


class Flags(NamedTuple):
    on: bool
    source: str | None  # the extender that had the last word
    ask_script: bool


@dataclass(frozen=True)
class Said:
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
    earlier: Mapping[str, tuple[Module, Verdict]],
    extenders: Sequence[str],
    kubernetes: str,
) -> Verdict:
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
        return Verdict(Standing.LEFT if surely_off else Standing.INVALID, "; ".join(map(str, module.problems)))
    if not configured.usable:
        surely_off = not flags.on and configured.flag_known
        return Verdict(Standing.LEFT if surely_off else Standing.WAITING, configured.problem or "")
    if not flags.on:
        return _switched_off(candidate, flags)
    return _unmet_requirement(candidate, earlier, kubernetes) or Verdict(
        Standing.ENABLED, by_script=flags.ask_script, warning=warning
    )


def _switched_off(candidate: Candidate, flags: Flags) -> Verdict:
    module = candidate.module
    flag = f"{module.key}Enabled"
    if flags.source is None and candidate.from_go and module.key != values_key(module.folder_name):
        reason = f"module.yaml renames its flag to {flag}, which is not set"
        return Verdict(Standing.LEFT, reason, warning=f"its release stays, as the Go operator made it: {reason}")
    where = {"Static": "in values.yaml", "DynamicallyEnabled": "by a global hook", "KubeConfig": "in config values"}
    reason = f"{flag} is set to false {where[flags.source]}" if flags.source else f"{flag} is not set"
    return Verdict(Standing.DISABLED, reason, explicit=flags.source == "KubeConfig")


def _unmet_requirement(
    candidate: Candidate, earlier: Mapping[str, tuple[Module, Verdict]], kubernetes: str
) -> Verdict | None:
    definition, file = candidate.module.definition, candidate.module.path / "module.yaml"
    if definition.kubernetes and not definition.kubernetes.allows(kubernetes):
        return Verdict(
            Standing.LEFT, f"{file} requires Kubernetes {definition.kubernetes.text}, and this is {kubernetes}"
        )
    found = []
    for requirement in definition.requires:
        if requirement.name not in earlier:
            continue  # optional, or discovery would have made it a problem
        required, verdict = earlier[requirement.name]
        needs = f"{file} requires module {required.name}"
        if verdict.standing is Standing.ENABLED:
            if not requirement.constraint.allows(version := required.version or "0.0.0"):
                found.append(Verdict(Standing.LEFT, f"{needs} {requirement.constraint.text}, which is at {version}"))
        elif not requirement.optional:
            found.append(_follow(verdict, needs, candidate.from_go))
    return min(found, key=lambda verdict: verdict.standing is not Standing.DISABLED, default=None)


def _follow(required: Verdict, needs: str, from_go: bool) -> Verdict:
    if required.standing not in (Standing.DISABLED, Standing.VETOED, Standing.LEFT):
        return Verdict(Standing.WAITING, f"{needs}, which cannot run")
    reason = f"{needs}, which is disabled"
    if required.standing is not Standing.DISABLED:
        return Verdict(Standing.LEFT, reason)
    if from_go:
        return Verdict(Standing.LEFT, reason, warning=f"its release stays, as the Go operator made it: {reason}")
    return Verdict(Standing.DISABLED, reason, explicit=required.explicit)


def after_script(verdict: Verdict, said: Said | None) -> Verdict:
    if said is None:
        return Verdict(Standing.UNDECIDED, "its enabled script is running", by_script=True)
    if said.enabled is None:
        return Verdict(Standing.UNDECIDED, said.reason, by_script=True)
    if said.enabled:
        return verdict
    reason = f"its enabled script said false: {said.reason}".removesuffix(": ")
    return Verdict(Standing.DISABLED if said.twice else Standing.VETOED, reason, by_script=True)


def counts_as_enabled(verdict: Verdict, present: bool) -> bool:
    """A module in doubt that is still installed stays in `enabledModules`, so that others do not react to a fault."""
    in_doubt = verdict.standing in (Standing.UNDECIDED, Standing.INVALID, Standing.WAITING)
    return verdict.standing is Standing.ENABLED or (in_doubt and present)
