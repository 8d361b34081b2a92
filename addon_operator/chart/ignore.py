"""`.helmignore`, by Helm's rules. They are not git's: there is no `**`, and `!` ignores whatever does not match."""

import re
from fnmatch import fnmatchcase

from addon_operator.errors import InvalidInput


class Ignore:
    def __init__(self, text: str, source: str) -> None:
        self._rules = []
        for number, line in enumerate([*text.splitlines(), "templates/.?*"], 1):
            if "**" in line and not line.strip().startswith("#"):
                raise InvalidInput(source, "Helm does not support ** here", number)
            if (rule := line.strip()) and not rule.startswith("#"):
                self._rules.append(rule)

    def covers(self, path: str, is_directory: bool) -> bool:
        for rule in self._rules:
            pattern = rule.removeprefix("!")
            applies = is_directory or not pattern.endswith("/")
            if (applies and _matches(pattern.removesuffix("/"), path)) != rule.startswith("!"):
                return True
        return False


def _matches(pattern: str, path: str) -> bool:
    names = path.split("/") if "/" in pattern else path.split("/")[-1:]
    parts = re.sub(r"\\(.)", r"[\1]", pattern.removeprefix("/").replace("[^", "[!")).split("/")
    return len(names) == len(parts) and all(map(fnmatchcase, names, parts))
