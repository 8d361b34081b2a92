"""What tests assert on."""

from dataclasses import dataclass, field

from addon_operator.documents.jsonio import Json
from addon_operator.hooks.outputs.metrics import MetricOperation


@dataclass
class Result:
    """What some hook runs asked for. Their changes to values are in the addon."""

    hooks: list[str] = field(default_factory=list)  # a name for each run, in order
    operations: list[dict[str, Json]] = field(default_factory=list)  # as written, and not carried out
    metrics: list[MetricOperation] = field(default_factory=list)

    def metric(self, name: str, /, **labels: str) -> float | None:
        """The last value set, or the sum of what was added or observed, under these labels. None if nothing was."""
        value = None
        for operation in self.metrics:
            if operation.name == name and labels.items() <= operation.labels.items():
                value = operation.value + (0 if operation.action == "set" else value or 0)
        return value


@dataclass
class Review(Result):
    """The outcome of a request that went through the webhooks."""

    allowed: bool = True
    message: str = ""
    warnings: list[str] = field(default_factory=list)
    object: Json = None  # after all mutations

    def __bool__(self) -> bool:
        return self.allowed


@dataclass(frozen=True)
class Enabled:
    """The answer of an `enabled` script; true or false in a condition."""

    enabled: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return self.enabled


class Objects(list[dict[str, Json]]):
    """A rendered chart."""

    def find(self, kind: str, name: str | None = None, *, namespace: str | None = None) -> "Objects":
        return Objects(
            item
            for item in self
            if item.get("kind") == kind
            and name in (None, item["metadata"].get("name"))
            and namespace in (None, item["metadata"].get("namespace"))
        )

    def one(self, kind: str, name: str | None = None, *, namespace: str | None = None) -> dict[str, Json]:
        """Fails the test unless exactly one object matches."""
        __tracebackhide__ = True
        found = self.find(kind, name, namespace=namespace)
        if len(found) != 1:
            wanted = " ".join(filter(None, (kind, name, namespace and f"in {namespace}")))
            there = ", ".join(f"{item.get('kind')}/{item['metadata'].get('name')}" for item in self) or "nothing"
            raise AssertionError(f"expected one {wanted}, found {len(found)}; the chart renders {there}")
        return found[0]
