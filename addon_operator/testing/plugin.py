"""The fixtures. Until a test uses one, the plugin imports nothing else, and only adds its option."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from addon_operator.testing.addon import Addon


def pytest_addoption(parser: pytest.Parser) -> None:
    # Not `--profile`: pytest does not start if two plugins have the same option, and pytest-profiling has that one.
    parser.addoption("--addon-profile", help="Load addon-operator modules with these profiles, such as prod,eu.")


@pytest.fixture
def load_addon(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Addon"]]:
    """A function that loads the addon-operator module, or the global hooks, in a directory. It takes `profile=`."""
    from addon_operator.testing.addon import Addon

    def load(path: str | Path, *, profile: str | None = request.config.getoption("--addon-profile")) -> Addon:
        return loaded.enter_context(Addon(path, profile=profile))

    with ExitStack() as loaded:
        yield load


@pytest.fixture
def addon(request: pytest.FixtureRequest, load_addon: Callable[[Path], "Addon"]) -> "Addon":
    """The addon-operator module, or the global hooks, whose `tests` directory holds this test."""
    folder = next((parent.parent for parent in request.path.parents if parent.name == "tests"), None)
    if folder is None:
        pytest.fail(f"{request.path} is in no module's tests/ directory; use the fixture load_addon", pytrace=False)
    return load_addon(folder)
