"""Looks through a revision that has been fetched."""

import gzip
from pathlib import Path

from addon_operator.documents import jsonio, yamlio
from addon_operator.errors import InvalidInputs
from addon_operator.modules.catalog import module_folders
from addon_operator.modules.loading import Module, load_module
from addon_operator.modules.revisions import files_below
from addon_operator.modules.source_directory import Outline, SourceDirectory
from addon_operator.modules.static_values import read_values_file
from addon_operator.settings import Settings
from addon_operator.sources import limits
from addon_operator.sources.failures import Reason, SourceFailed
from addon_operator.sources.spec import Source
from addon_operator.values.keys import ENABLED


def outlined(source: Source, revision: str, directory: Path, settings: Settings) -> SourceDirectory:
    """Raises InvalidInput or SourceFailed."""
    modules = [load_module(folder, settings)[0] for folder in module_folders(directory)]
    if not modules:
        raise SourceFailed(Reason.INVALID_CONTENT, f"there is no module in {source.path}; see spec.path", source.name)
    if problems := [problem for module in modules if module.name_in_doubt for problem in module.problems]:
        raise InvalidInputs(problems)
    contents = {file.name: file.read_bytes() for file in directory.glob("values*.yaml") if file.is_file()}
    for module in modules:
        contents |= {f"{module.origin.name}/{name}": data for name, data in _files_of(module, settings).items()}
    files = {name: data.decode("latin-1") for name, data in sorted(contents.items())}
    if len(gzip.compress(jsonio.dumps(files), 6)) > limits.OUTLINE_BYTES:
        problem = f"its values and schemas take more than {limits.OUTLINE_BYTES // 1000} kB when compressed"
        raise SourceFailed(Reason.INVALID_CONTENT, problem, source.name)
    versions = {module.name: module.version for module in reversed(modules)}
    with_hooks = [module.name for module in modules if (module.path / "hooks").is_dir()]
    outline = Outline(revision, source.path, files, versions, with_hooks)
    return SourceDirectory(source.name, outline, directory, files_below(directory))


def _files_of(module: Module, settings: Settings) -> dict[str, bytes]:
    """Of its values files, only what the operator reads. The rest can be a whole chart's defaults."""
    schemas = (file for file in (module.path / "openapi").rglob("*") if file.suffix in (".yaml", ".yml", ".json"))
    whole = [file for file in (*module.path.glob("module*.yaml"), *schemas) if file.is_file()]
    files = {str(file.relative_to(module.path)): file.read_bytes() for file in whole}
    for profile in ("", *settings.profiles):
        values = read_values_file(module.path, profile)
        if not profile or values.path.exists():
            own = {key: value for key, value in values.content.items() if key in (module.key, module.key + ENABLED)}
            files[values.path.name] = yamlio.dump(own).encode()
    return files
