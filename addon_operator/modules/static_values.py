"""A values.yaml or a profile's values file, of a modules directory or of one module: the sections and flags in it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json, kind_of
from addon_operator.errors import InvalidInput, folded
from addon_operator.modules.files import read_optional
from addon_operator.values.keys import ENABLED, parse_flag
from addon_operator.values.sections import Layer


@dataclass(frozen=True)
class ValuesFile:
    path: Path
    data: bytes = b""
    content: dict[str, Json] = field(default_factory=dict)

    def layers(self, key: str) -> tuple[Layer, ...]:
        """The section as a layer, or no layer if it is absent, null or empty."""
        section = self.content.get(key)
        if section is not None and not isinstance(section, dict):
            hint = f"; to switch the module on or off, set {key}{ENABLED}" if isinstance(section, bool) else ""
            raise self._problem(key, f"expected a map of `key: value` lines, found {kind_of(section)}{hint}")
        return (Layer(str(self.path), section),) if section else ()

    def flag(self, key: str) -> bool | None:
        value = self.content.get(key + ENABLED)
        try:
            return None if value is None else parse_flag(value)
        except ValueError as error:
            raise self._problem(key + ENABLED, str(error)) from None

    def misspellings(self, key: str, exempt: Collection[str] = ()) -> list[InvalidInput]:
        """Keys that are `key` in another case, such as `MyApp` or `my-app`. They would be ignored in silence."""
        return [
            self._problem(written, f"the key is in the wrong case; write {key}")
            for written in self._spellings.get(folded(key), ())
            if written != key and written not in exempt
        ]

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for key in self.content:
            spellings.setdefault(folded(key), []).append(key)
        return spellings

    def _problem(self, key: str, problem: str) -> InvalidInput:
        return InvalidInput(self.path, f"{key}: {problem}", yamlio.line_of(self.data, [key]))


def read_values_file(directory: Path, profile: str = "", *, required: bool = False) -> ValuesFile:
    path = directory / (f"values-{profile}.yaml" if profile else "values.yaml")
    data = read_optional(path)
    if data is None and required:
        raise InvalidInput(path, "is missing, and --strict-check-values-mode-enabled requires it")
    return ValuesFile(path, data, yamlio.load_map(data, str(path))) if data else ValuesFile(path)
