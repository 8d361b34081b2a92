"""Gets past Helm 4 the YAML that it spoils on the way to a post-renderer.

It parses each document and writes it again. That takes lists apart, breaks or drops aliases, and changes the line
breaks of folded blocks. None of it can be undone, so for such a chart the post-renderer goes by our own render. If the
chart can tell that from the real one, as by the revision's number, it goes by a dry run of the same command.
"""

import re
from collections.abc import Sequence

from addon_operator.chart.helm import Helm
from addon_operator.chart.helm4_newlines import as_helm_3
from addon_operator.chart.manifests import HELM_4_FILENAME, annotations_of, documents, source_comment
from addon_operator.documents import jsonio

# A match inside a text does no harm.
_ANCHOR = r"&(?<![^\s\[{,]&)[\w-]"
_FOLDED_BLOCK = r">(?<!\S>)[-+\d]*[ \t]*(?:#|\r?\n)"
_LIST = r"""kind["']?\s*:\s*["']?\w*List\b"""


def would_be_spoilt(manifest: str) -> bool:
    return any(re.search(pattern, manifest) for pattern in (_ANCHOR, _FOLDED_BLOCK, _LIST))


async def manifest_of(helm: Helm, command: Sequence[str]) -> str:
    """The objects and hooks of an install or an upgrade. `helm template` would not know the revision's number."""
    release = jsonio.loads(await helm.run([*command, "--dry-run=server", "--output=json"], timeout=300))
    hooks = [f"\n---\n# Source: {hook['path']}\n{hook['manifest']}" for hook in release.get("hooks") or ()]
    return as_helm_3("".join([release.get("manifest") or "", *hooks]))


def for_post_renderer(manifest: str) -> str:
    """Each document names its template as Helm 4 expects, and is JSON, which Helm's second pass leaves as it is."""
    texts = []
    for text, document in documents(manifest):
        annotations = annotations_of(document) | {HELM_4_FILENAME: source_comment(text).partition(":")[2].strip()}
        metadata = (document.get("metadata") or {}) | {"annotations": annotations}
        texts.append(f"---\n{jsonio.for_helm(document | {'metadata': metadata}).decode()}\n")
    return "".join(texts)
