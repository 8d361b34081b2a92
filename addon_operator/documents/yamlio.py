"""YAML in and out, by the scalar rules of Helm and the Go operator."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from yaml import YAMLError
from yaml.events import CollectionEndEvent, CollectionStartEvent, MappingStartEvent, NodeEvent, SequenceStartEvent

from addon_operator.documents import jsonio, yaml_reader
from addon_operator.documents.jsonio import Json
from addon_operator.documents.text import decode
from addon_operator.documents.yaml_writer import dump
from addon_operator.errors import InvalidInput

__all__ = ["dump", "dump_all", "line_of", "load", "load_all", "load_map"]


def load(data: bytes | str, source: str, *, words: bool = True) -> Json:
    """Read one document, and refuse whatever is ambiguous. With `words`, y, no, on and the like are booleans."""
    value = None
    for document, line in yaml_reader.documents(_text(data, source), source, words=words, strict=True):
        if value is not None:
            raise InvalidInput(source, "a second document starts here, but only one is allowed; remove the ---", line)
        value = document
    return value


def load_map(data: bytes | str, source: str, *, words: bool = True) -> dict[str, Json]:
    """Read a document that must be a map. An empty one, or null, is an empty map."""
    value = load(data, source, words=words)
    if value is None:
        return {}
    if not isinstance(value, dict):
        problem = f"expected a map of `key: value` lines, found {jsonio.kind_of(value)}"
        raise InvalidInput(source, problem, line_of(data, ()))
    return value


def load_all(data: bytes | str, source: str, *, strict: bool = True) -> list[Json]:
    """Every document that is not empty. Without `strict`, the last of two equal keys wins, as in Kubernetes."""
    return [value for value, _ in yaml_reader.documents(_text(data, source), source, words=True, strict=strict)]


def dump_all(values: Iterable[Json]) -> str:
    return "---\n".join(map(dump, values))


def line_of(data: bytes | str, path: Sequence[str | int]) -> int | None:
    """The line of the key or list item at `path`, or else of its nearest parent that is written out."""
    line = None
    with suppress(YAMLError, InvalidInput, StopIteration, ValueError):
        stream = yaml_reader.events(_text(data, ""))
        node = next(event for event in stream if isinstance(event, NodeEvent))
        if not path:
            return int(node.start_mark.line) + 1 if node.start_mark else None
        for step in path:
            line, node = next((at, child) for name, at, child in _children(node, stream) if name == str(step))
    return line


def _text(data: bytes | str, source: str) -> str:
    text = data.lstrip("\ufeff") if isinstance(data, str) else decode(data, source)
    if text.startswith(("{", "[")) and ("\\ud" in text or "\\uD" in text):
        # JSON writers spell an emoji as two surrogate escapes, which YAML forbids.
        with suppress(ValueError):
            return jsonio.for_helm(jsonio.loads(text)).decode()
    return text


def _children(node: Any, stream: Iterator[Any]) -> Iterator[tuple[str | None, int, Any]]:
    """The name, line and first event of each child. A child that the caller passes over is skipped whole."""
    if not isinstance(node, MappingStartEvent | SequenceStartEvent):
        return
    for index, first in enumerate(stream):
        if isinstance(first, CollectionEndEvent):
            return
        name, child = str(index), first
        if isinstance(node, MappingStartEvent):
            _skip(first, stream)
            name, child = getattr(first, "value", ""), next(stream)
        yield name, first.start_mark.line + 1, child
        _skip(child, stream)


def _skip(first: Any, stream: Iterator[Any]) -> None:
    depth = int(isinstance(first, CollectionStartEvent))
    while depth:
        event = next(stream)
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if depth > jsonio.MAX_LEVELS:
            raise ValueError(jsonio.TOO_DEEP)
