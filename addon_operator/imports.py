"""Keeps libraries from loading what we never use, which would be half of the operator's start-up and of `wait`'s."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from typing import Any


@contextmanager
def _in_place_of(names: Iterable[str], stand_in: Callable[[str], Any]) -> Iterator[None]:
    absent = {name: stand_in(name) for name in names if name not in sys.modules}
    sys.modules.update(absent)
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


@contextmanager
def hiding(*modules: str) -> Iterator[None]:
    """For a library that imports these if they are installed, and does without them otherwise."""
    with _in_place_of(modules, lambda _: None):
        yield


@contextmanager
def deferring(*modules: str) -> Iterator[None]:
    """For a library that imports these, but only calls into them later, if at all. That call imports them."""
    with _in_place_of(modules, _Deferred):
        yield


class _Deferred:
    """A module, or something in it."""

    def __init__(self, module: str, *path: str) -> None:
        self.__module, self.__path = module, path

    def __real(self) -> Any:
        return reduce(getattr, self.__path, import_module(self.__module))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # `import` and `typing` probe for these
            raise AttributeError(name)
        if isinstance(sys.modules.get(self.__module), _Deferred):
            return _Deferred(self.__module, *self.__path, name)
        return getattr(self.__real(), name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__real()(*arguments, **keywords)
