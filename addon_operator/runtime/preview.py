"""Values that `module render` lays over a module's own, for one render only."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from addon_operator.documents.jsonio import Json
from addon_operator.documents.merge import merge
from addon_operator.values.overrides import parse_set


@dataclass(frozen=True)
class Overrides:
    """As in Helm: the contents of `--values` files in order, then each `--set`."""

    files: Sequence[dict[str, Json]] = ()
    sets: Sequence[str] = ()

    def apply(self, values: dict[str, Json]) -> dict[str, Json]:
        # An empty section in a file reads as null, and means no change.
        files = ({key: value for key, value in file.items() if value is not None} for file in self.files)
        return parse_set(self.sets, reduce(merge, files, values))
