"""Reads module.yaml."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

from addon_operator.documents import yamlio
from addon_operator.documents.jsonio import Json, dumps, kind_of
from addon_operator.documents.paths import ABSENT, Steps, dotted, find
from addon_operator.errors import InvalidInput, InvalidInputs
from addon_operator.modules.definition_schema import JSON_SCHEMA
from addon_operator.modules.names import NAME, RESERVED_KEYS
from addon_operator.modules.versions import Constraint
from addon_operator.settings import parse_duration
from addon_operator.values.keys import parse_flag, suggestion

__all__ = ["JSON_SCHEMA", "Definition", "InvalidDefinition", "Requirement", "parse_definition"]

_T = TypeVar("_T")
_TYPES = {"object": dict, "array": list, "string": str, "integer": int}
_OPTIONAL = "!optional"


class Requirement(NamedTuple):
    name: str
    constraint: Constraint
    optional: bool = False


@dataclass(frozen=True)
class Definition:
    name: str | None = None
    weight: int | None = None
    namespace: str | None = None
    critical: bool = False
    kubernetes: Constraint | None = None
    requires: tuple[Requirement, ...] = ()
    values_key: str | None = None
    chart_path: str | None = None
    chart_values: str | None = None
    wait: bool = False
    timeout: float = 300.0
    rollback: bool = False
    drift: Literal["ignore", "warn", "correct"] = "ignore"
    drift_ignore: tuple[str, ...] = ()
    confirm_disabling: bool = False
    digest: str = ""  # of the content, so a comment or another layout does not change it


class InvalidDefinition(InvalidInputs):
    """`identity` has the keys that say which module this is and when it runs, as far as they were valid."""

    def __init__(self, problems: list[InvalidInput], identity: Definition) -> None:
        super().__init__(problems)
        self.identity = identity


def parse_definition(data: bytes, source: str) -> Definition:
    """Raises InvalidInput with every problem in the file."""
    reader = _Reader(data, source)
    content = reader.checked(yamlio.load_map(data, source), JSON_SCHEMA, ())
    release, chart = content.get("release", {}), content.get("chart", {})
    kubernetes = reader.parsed(content, ("requirements", "kubernetes"), Constraint)
    timeout = reader.parsed(content, ("release", "timeout"), _timeout)
    requires = reader.requirements(content)
    identity = Definition(
        name=content.get("name"),
        weight=content.get("weight"),
        namespace=content.get("namespace"),
        critical=content.get("critical", False),
        values_key=reader.parsed(content, ("valuesKey",), _values_key),
    )
    # Copying the prefix of 040-dns would otherwise give the weight 32.
    if re.search(r"^weight: *0+[1-7][0-7]+\b", yamlio.decode(data, source), re.MULTILINE):
        reader.report(("weight",), "YAML reads a number with a leading zero as octal; leave the zero out")
    if reader.problems:
        raise InvalidDefinition(sorted(reader.problems, key=lambda error: error.line or 0), identity)
    return replace(
        identity,
        kubernetes=kubernetes,
        requires=requires,
        chart_path=chart.get("path"),
        chart_values=chart.get("values"),
        wait=release.get("wait", False),
        timeout=timeout or Definition.timeout,
        rollback=release.get("rollback", False),
        drift=release.get("drift", "ignore"),
        drift_ignore=tuple(release.get("driftIgnore", ())),
        confirm_disabling=content.get("disable", {}).get("confirmation", False),
        digest=hashlib.sha256(dumps(content)).hexdigest() if content else "",
    )


class _Reader:
    """Checks content against JSON_SCHEMA by hand, because importing jsonschema would slow every start."""

    def __init__(self, data: bytes, source: str) -> None:
        self.data, self.source = data, source
        self.problems: list[InvalidInput] = []

    def report(self, path: Steps, problem: str) -> None:
        self.problems.append(InvalidInput(self.source, f"{dotted(path)}: {problem}", yamlio.line_of(self.data, path)))

    def checked(self, value: Json, schema: Json, path: Steps) -> Json:
        """The value without its invalid, empty and ignored parts. None if nothing is left."""
        if value is None or "type" not in schema:
            return None
        try:
            value = _of_type(value, schema)
        except ValueError as error:
            self.report(path, str(error))
            return None
        if isinstance(value, list):
            items = (self.checked(item, schema["items"], (*path, index)) for index, item in enumerate(value))
            return [item for item in items if item is not None]
        if not isinstance(value, dict):
            return value
        known = schema.get("properties", {})
        content = {}
        for key, item in value.items():
            if not (below := known.get(key, schema["additionalProperties"])):
                self.report((*path, key), f"unknown key{suggestion(key, known) or _elsewhere(key)}")
            elif item is None and key not in known:
                self.report((*path, key), 'expected a version constraint; ">= 0.0.0" allows any')
            elif (kept := self.checked(item, below, (*path, key))) is not None:
                content[key] = kept
        return content

    def parsed(self, content: Json, path: Steps, parse: Callable[[str], _T]) -> _T | None:
        try:
            return None if (text := find(content, path)) is ABSENT else parse(text)
        except ValueError as error:
            self.report(path, str(error))
            return None

    def requirements(self, content: Json) -> tuple[Requirement, ...]:
        found = []
        for name, text in content.get("requirements", {}).get("modules", {}).items():
            path = ("requirements", "modules", name)
            if not re.fullmatch(NAME, name):
                self.report(path, "expected a module's name, such as cert-manager, and not its values key")
            elif constraint := self.parsed(content, path, _module_constraint):
                found.append(Requirement(name, constraint, text.rstrip().endswith(_OPTIONAL)))
        return tuple(sorted(found, key=lambda requirement: requirement.name))


def _of_type(value: Json, schema: Json) -> Json:
    if schema["type"] == "boolean":
        return parse_flag(value)
    if "enum" in schema and value not in schema["enum"]:
        raise ValueError(f"expected one of {', '.join(schema['enum'])}{suggestion(str(value), schema['enum'])}")
    wanted = _TYPES[schema["type"]]
    if wanted is int and isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,12}\s*", value):
        value = int(value)
    if type(value) is not wanted:
        hint = f" in quotes ({schema['description'].rstrip('.')})" if wanted is str else ""
        raise ValueError(f"expected {kind_of(wanted())}{hint}, found {kind_of(value)}")
    if isinstance(value, int) and not schema["minimum"] <= value <= schema["maximum"]:
        raise ValueError(f"expected a number from {schema['minimum']} to {schema['maximum']}")
    if isinstance(value, str):
        if "pattern" in schema and not re.fullmatch(schema["pattern"], value):
            raise ValueError(schema["patternErrorMessage"])
        if len(value) > schema.get("maxLength", len(value)):
            raise ValueError(f"expected at most {schema['maxLength']} characters")
        if not value.strip():
            raise ValueError("is empty")
    return value


def _elsewhere(key: str) -> str:
    """A hint for a known key that stands at the wrong level."""
    sections = [name for name, schema in JSON_SCHEMA["properties"].items() if key in schema.get("properties", ())]
    if sections:
        return f"; it belongs under {sections[0]}"
    return "; it belongs at the top level" if key in JSON_SCHEMA["properties"] else ""


def _module_constraint(text: str) -> Constraint:
    return Constraint(text.strip().removesuffix(_OPTIONAL).strip() or "*")


def _timeout(text: str) -> float:
    if (seconds := parse_duration(text.strip())) <= 0:
        raise ValueError("expected a duration above zero")
    return seconds


def _values_key(key: str) -> str:
    if key in RESERVED_KEYS:
        raise ValueError(f"{key!r} is reserved")
    return key
