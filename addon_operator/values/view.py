"""What one hook, script or chart is shown of the values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from addon_operator.documents.jsonio import Json, dumps
from addon_operator.values.sections import Section


@dataclass(frozen=True)
class ValuesView:
    """The sections that one reader sees. `own` is None for a global hook."""

    global_section: Section
    own: Section | None
    public: Section
    namespaces: Mapping[str, str] | None = None

    def global_values(self, enabled: Sequence[str] | None = None) -> dict[str, Json]:
        """A value that a global hook set wins over the two that the operator adds."""
        added = {"enabledModules": enabled, "moduleNamespaces": self.namespaces}
        section = self.global_section
        return section.values | {k: v for k, v in added.items() if v is not None and not section.set_by_hook(k)}

    def values(self, enabled: Sequence[str] | None = None) -> dict[str, Json]:
        own = {self.own.key: self.own.values} if self.own else {}
        return (
            {"global": self.global_values(enabled)}
            | own
            | ({"public": self.public.values} if self.public.values else {})
        )

    def for_helm(self) -> dict[str, Json]:
        """Without a schema's default for `enabledModules`. The real list is added if the chart asks for it."""
        values = self.values()
        if not self.global_section.set_by_hook("enabledModules"):
            values["global"].pop("enabledModules", None)
        return values

    def config_values(self) -> dict[str, Json]:
        return {section.key: section.config_values for section in (self.global_section, self.own) if section}

    def files(self, enabled: Sequence[str] | None = None) -> tuple[bytes, bytes]:
        """The contents of $VALUES_PATH and $CONFIG_VALUES_PATH."""
        return dumps(self.values(enabled)), dumps(self.config_values())


Files = tuple[bytes, bytes]  # values and config values
