"""What it takes to work on releases."""

from dataclasses import dataclass
from functools import cached_property

from addon_operator.chart.renderer import Renderer
from addon_operator.kube.api import Api
from addon_operator.modules.catalog import Module
from addon_operator.release.facts import Rules
from addon_operator.release.observe import OtherModules
from addon_operator.release.progress import Progress
from addon_operator.release.records import DELETE_DATA, Records
from addon_operator.release.shields import Shields
from addon_operator.release.state import Release
from addon_operator.release.writer import Writer


@dataclass(frozen=True)
class Releases:
    api: Api
    renderer: Renderer
    records: Records

    @cached_property
    def shields(self) -> Shields:
        return Shields(self.api)

    def rules(self, module: Module, release: Release) -> Rules:
        """Of a module that is gone, only what was kept with its release is known."""
        definition, labels = module.definition, release.latest.labels if release.latest else {}
        delete_data = labels.get(DELETE_DATA) == "true" if module.gone else definition.delete_data
        own = self.records.owner[0]
        return Rules(release.key, own, delete_data, definition.adopt, definition.replace_immutable, module.name)

    def writer(self, module: Module, release: Release, modules: OtherModules, progress: Progress) -> Writer:
        helm, rules = self.renderer.helm, self.rules(module, release)
        return Writer(
            self.api,
            helm,
            self.records.remembering(),
            release,
            module.name,
            rules,
            module.definition.drift_ignore,
            modules,
            progress,
            self.shields,
        )
