"""The values that are in force: every section, the dynamic flags, and the secrets among them."""

from collections.abc import Mapping, Sequence

from addon_operator.documents.jsonio import same
from addon_operator.values.keys import GLOBAL, PUBLIC
from addon_operator.values.masking import Masker
from addon_operator.values.sections import Section
from addon_operator.values.view import ValuesView


class ValuesStore:
    def __init__(self) -> None:
        self.sections: dict[str, Section] = {}  # by module name, and `global`
        self.public = Section(PUBLIC)
        self.flags: dict[str, bool] = {}  # by values key
        self.enabled: list[str] = []
        self.namespaces: Mapping[str, str] | None = None  # of every module, if any sets its own
        self.masker = Masker()

    def view(self, module: str | None, enabled: Sequence[str] | None = None) -> ValuesView:
        """`enabled` stands in for the whole list while that is being worked out."""
        namespaces = None
        if (known := self.namespaces) is not None:
            namespaces = {name: known[name] for name in (self.enabled if enabled is None else enabled) if name in known}
        return ValuesView(self.sections[GLOBAL], self.sections[module] if module else None, self.public, namespaces)

    def put(self, name: str, section: Section) -> bool:
        """Whether the resulting values changed."""
        before, self.sections[name] = self.sections.get(name), section
        if section is before:
            return False
        self.masker.add(section.secrets(), owner=name)
        return before is None or not same(before.values, section.values)

    def put_public(self, public: Section) -> bool:
        before, self.public = self.public, public
        return not same(before.values, public.values)

    def put_flags(self, flags: Mapping[str, bool | None]) -> bool:
        before = self.flags
        self.flags = {key: flag for key, flag in {**before, **flags}.items() if flag is not None}
        return self.flags != before

    def forget_patches(self, module: str) -> None:
        self.put(module, self.sections[module].without_patches())

    def unpublish(self, key: str) -> bool:
        removal = [{"op": "remove", "path": f"/{PUBLIC}/{key}"}] if key in self.public.values else []
        return self.put_public(self.public.with_patch(removal, "the operator"))
