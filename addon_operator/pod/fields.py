"""The `fields` of a custom resource dependency: a path into the object, and the value to find there."""

import re
from dataclasses import dataclass

from addon_operator.documents.jsonio import Json, dumps

_STEP = re.compile(r"""\.((?:[^.\[\]\\*]|\\.)+) | \.?\[ (?: (-?[0-9]+) | '([^']*)' | "([^"]*)" ) \]""", re.VERBOSE)
_ABSENT = object()


@dataclass(frozen=True)
class Field:
    key: str
    steps: tuple[str, ...]
    text: str

    @classmethod
    def parse(cls, key: str, value: Json) -> "Field":
        """`key` is dotted, or a JSONPath that names one value. Raises ValueError."""
        path = key[1:-1] if key.startswith("{") and key.endswith("}") else key
        path = path.removeprefix("$")
        path = path if path.startswith((".", "[")) else f".{path}"
        steps, position = [], 0
        while position < len(path):
            if not (step := _STEP.match(path, position)):
                raise ValueError(f"{key!r} is not a path such as status.phase, items[0].name or labels['a.b/c']")
            steps.append(re.sub(r"\\(.)", r"\1", step[1]) if step[1] else step[step.lastindex or 0])
            position = step.end()
        return cls(key, tuple(steps), _text(value))

    def mismatch(self, found: Json, secret: bool = False) -> str | None:
        """None if the object has the value."""
        for step in self.steps:
            found = _child(found, step)
        if found is _ABSENT:
            return f"{self.key} is not set"
        if (actual := _text(found)) == self.text:
            return None
        return f"{self.key} has another value" if secret else f"{self.key} is {actual[:100]!r}, not {self.text!r}"


def _text(value: Json) -> str:
    """Both sides compare as text, since kubernetes-entrypoint's users write "3" and "true"."""
    return value if isinstance(value, str) else dumps(value).decode()


def _child(parent: Json, step: str) -> Json:
    if isinstance(parent, dict):
        return parent.get(step, _ABSENT)
    if isinstance(parent, list) and re.fullmatch(r"-?[0-9]{1,9}", step) and -len(parent) <= int(step) < len(parent):
        return parent[int(step)]
    return _ABSENT
