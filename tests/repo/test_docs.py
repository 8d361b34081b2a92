"""The manual's links lead somewhere, and its reference pages keep up with the code."""

import re
from pathlib import Path
from urllib.parse import unquote

from addon_operator.runtime.telemetry.metrics import METRICS
from addon_operator.settings import OPTIONS

ROOT = Path(__file__).parents[2]
PATTERNS = ("*.md", "docs/**/*.md", "modules/*/README.md", "global-hooks/README.md")


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings, where a repeated one gets a number."""
    headings = re.findall(r"^#+ +(.*)", prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{slugs[:at].count(slug)}".removesuffix("-0") for at, slug in enumerate(slugs)}


def broken_links(page):
    text = re.sub(r"(`+).+?\1", "", prose(page))
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)", text):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            yield link


def rows(page):
    """Each table row as its words in backticks, and its cells."""
    lines = [line for line in prose(ROOT / page).splitlines() if line.startswith("|")]
    return [({*re.findall("`([^`]+)`", line)}, {cell.strip() for cell in line.split("|")}) for line in lines]


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# crds/\n\n## Twice\n\n## Twice\n\n```sh\n# A comment\n```\n")
    good = ["other.md", "other.md#crds", "other.md#twice-1", "#title", "https://example.com/#any"]
    bad = ["gone.md", "other.md#a-comment", "other.md#twice-2", "#crds"]
    page = tmp_path / "page.md"
    page.write_text("# Title\n\n`[code](no.md)` " + " ".join(f"[`text`]({link})" for link in good + bad))
    assert list(broken_links(page)) == bad


def test_links_resolve():
    pages = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]
    assert ROOT / "docs/guides/secrets.md" in pages
    assert [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in broken_links(page)] == []


def test_every_setting_is_listed_with_its_variables_and_default():
    table = rows("docs/settings.md")

    def is_listed(option):
        wanted = {*option.variables, option.flag and f"--{option.flag}", option.default} - {None, ""}
        return any(wanted <= words for words, _ in table)

    assert [name for name, option in OPTIONS.items() if not is_listed(option)] == []


def test_every_metric_is_listed_with_its_type_and_labels():
    table = rows("docs/metrics.md")

    def is_listed(name, type, labels):
        # The labels that all hook runs share stand once, above their table.
        wanted = {name} if re.match("(global|module)_hook_", name) else {name, *labels.split()}
        return any(wanted <= words and type.replace("reading", "gauge") in cells for words, cells in table)

    assert [name for name, (type, labels, _) in METRICS.items() if not is_listed(name, type, labels)] == []
