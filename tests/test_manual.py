"""The manual's links lead somewhere, and the README names every page."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted(ROOT.glob("docs/*.md"))


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    """Each local link and image, as a file and an anchor."""
    inline = (child for token in parsed(page) for child in token.children or ())
    targets = (child.attrGet("href") or child.attrGet("src") for child in inline)
    parts = (target.partition("#") for target in targets if target and "://" not in target)
    return {((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts}


def anchors(page):
    tokens = parsed(page)
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name} links to {path.name}#{anchor}"
        for page in (*PAGES, ROOT / "README.md", ROOT / "CHANGELOG.md")
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {path for path, _ in links(ROOT / "README.md")} == set()
