"""One attempt to bring a release to a set of inputs."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from addon_operator.chart.inputs import Inputs
from addon_operator.chart.manifests import Manifest, Ref, checksum
from addon_operator.chart.renderer import Renderer
from addon_operator.release import records
from addon_operator.release.comparison import Renders
from addon_operator.release.records import Record
from addon_operator.release.writer import Writer


@dataclass(frozen=True)
class Request:
    inputs: Inputs
    forced: bool = False
    absent: Sequence[Ref] = ()
    superseded: asyncio.Event = field(default_factory=asyncio.Event)  # set when the inputs may have changed
    newer_inputs: Callable[[], Awaitable[Inputs]] | None = None
    is_frozen: Callable[[], bool] = lambda: False  # a pause may begin at any moment
    deadline: Callable[[Record], float] | None = None  # for a revision's workloads, on the loop's clock


@dataclass(frozen=True)
class Attempt:
    writer: Writer
    renderer: Renderer
    renders: Renders
    request: Request
    from_go: bool

    def labels(self, revision: int, rendered: Manifest | None) -> dict[str, str]:
        """For the record of a revision. An empty value takes back what Helm has copied from the one before."""
        inputs, owner = self.request.inputs, self.writer.records.owner
        definition = inputs.module.definition
        return {
            records.OWNER_NAMESPACE: owner[0],
            records.OWNER_CONFIG_MAP: owner[1],
            records.MODULE: _if_valid(inputs.module.name) if definition.release_name else "",
            records.EXCLUSIVE_GROUP: _if_valid(definition.exclusive_group),
            records.TAKEN_OVER: flag(self.from_go),
            records.CONFIRM_DISABLING: flag(definition.confirm_disabling),
            records.DELETE_DATA: flag(definition.delete_data),
            records.MAINTENANCE: "false",
            records.REVISION: str(revision),
            records.DIGEST: self.renders.digest,
            records.NAMED: inputs.named_digest,
            records.RENDERED: rendered.checksum if rendered else "",
            records.HOOKS: checksum(rendered.lifecycle_hooks) if rendered else "",
            records.UNCHECKED: "",
            records.UNPROVEN: "",
            records.REJECTED: "",
        }


def _if_valid(label: str) -> str:
    return label if re.fullmatch(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?", label) else ""


def flag(is_set: object) -> str:
    return "true" if is_set else ""
