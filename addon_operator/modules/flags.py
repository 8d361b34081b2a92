"""What the sources say about whether a module is enabled, and whether a `true` was withdrawn or has merely vanished."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from addon_operator.documents.paths import ABSENT
from addon_operator.modules.loading import Module
from addon_operator.modules.profiles import ProfileFlag
from addon_operator.values.dynamic import Result
from addon_operator.values.sections import CONFIG_MAP, MODULE_CONFIG, SECRET

# The names of sources are saved in users' clusters. They hold no path, so that they outlast a change of image.
OWN_FILE = "the module's values.yaml"
_COMMON_FILE = "values.yaml of "
_OF_PROFILE = ", as profile "
_HOOK = "global hook "
_CONFIG_SOURCES = (CONFIG_MAP, MODULE_CONFIG, SECRET)


class Flag(NamedTuple):
    extender: str
    source: str
    value: bool | None  # None if the source says nothing
    withdrawn: bool = False  # a hook has removed it


@dataclass(frozen=True)
class Memory:
    """What is remembered of a module's flags, across restarts too."""

    enabled_by: str = ""  # the source that last said `true`
    # Only while it is held: the sources of config values that said `false` all along, which is no new word.
    held_despite: tuple[str, ...] | None = None


class Flags(NamedTuple):
    all: Sequence[Flag]  # weakest first
    last_word: Flag | None
    ask_script: bool

    @property
    def on(self) -> bool:
        return bool(self.last_word and self.last_word.value)

    @property
    def config_falses(self) -> tuple[str, ...]:
        return tuple(flag.source for flag in self.all if flag.extender == "KubeConfig" and flag.value is False)


def flags_of(
    module: Module, dynamic: Result | None, config: Mapping[str, bool], extenders: Sequence[str], *, own: bool = True
) -> Flags:
    """Without `own`, the flag in the module's own values.yaml is left out."""
    static = [(_COMMON_FILE + directory, flag) for directory, flag in module.common_flags.items()]
    static.append((OWN_FILE, module.own_flag if own else None))
    static += [(_source_of(flag), flag.value) for flag in module.profile_flags]
    by_hook = Flag("DynamicallyEnabled", _HOOK, None)
    if dynamic:
        is_withdrawn = dynamic.value is ABSENT
        by_hook = Flag(
            by_hook.extender, _HOOK + dynamic.setter.hook, None if is_withdrawn else dynamic.value, is_withdrawn
        )
    by_extender = {
        "Static": [Flag("Static", *said) for said in static],
        "DynamicallyEnabled": [by_hook],
        "KubeConfig": [Flag("KubeConfig", source, config.get(source)) for source in _CONFIG_SOURCES],
    }
    flags: list[Flag] = []
    last_word, ask_script = None, False
    for extender in extenders:
        if extender == "ScriptEnabled":
            ask_script = bool(last_word and last_word.value) and module.script is not None
        for flag in by_extender.get(extender, ()):
            flags.append(flag)
            if flag.value is not None:
                last_word, ask_script = flag, False
    return Flags(flags, last_word, ask_script)


def _source_of(flag: ProfileFlag) -> str:
    plain = f"{_COMMON_FILE}{flag.directory}" if flag.directory else OWN_FILE
    return plain.replace("values.yaml", f"values-{flag.profile}.yaml") + f"{_OF_PROFILE}{flag.position}"


def is_told_to_go(flags: Flags, memory: Memory) -> bool:
    """For a module that the flags do not enable: whether a source says so, and has not just fallen silent."""
    if any(flag.withdrawn and flag.source == memory.enabled_by for flag in flags.all):
        return True
    if flags.last_word is None:
        return False
    if memory.held_despite is not None and {*flags.config_falses} - {*memory.held_despite}:
        return True
    return not memory.enabled_by or flags.last_word in _at_least_as_strong(flags.all, memory.enabled_by)


def _at_least_as_strong(flags: Sequence[Flag], source: str) -> Sequence[Flag]:
    """All hooks are equally strong. A modules directory that is no longer listed may have been the last.

    A profile that takes another's place in `--profile` speaks for it. One that is merely left out has fallen silent.
    """
    names = [_HOOK if flag.source.startswith(_HOOK) else flag.source for flag in flags]
    name = _HOOK if source.startswith(_HOOK) else source
    for place in (name, OWN_FILE if name.startswith(_COMMON_FILE) else name):
        if place in names:
            return flags[names.index(place) :]
    position = name.partition(_OF_PROFILE)[2]
    for index, other in enumerate(names):
        if position and other.partition(_OF_PROFILE)[2] == position:
            return flags[index:]
    return [flag for flag in flags if flag.extender == "KubeConfig"]


def file_of(flag: Flag) -> str:
    """The name of the file that holds a static flag."""
    return flag.source.removeprefix("the module's ").partition(" ")[0].rstrip(",")


def title(source: str) -> str:
    """For messages."""
    source = source.partition(_OF_PROFILE)[0]
    if (file := source.removesuffix(" of modules directory 1")) != source:
        return f"the modules directory's {file}"
    return source if source.startswith("the ") else f"the {source}"
