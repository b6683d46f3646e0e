"""The manual points only at pages, headings and source files that exist, and agrees with them."""

import re
from pathlib import Path

import pytest

from reconciler.sandbox.controller import MALLOC

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.+)$", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_a_page_has_a_title_and_its_links_lead_somewhere(page):
    def is_dead(path, anchor):
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors_of(target))

    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(page))

    assert page.read_text().startswith("# ")
    assert [link for link in links if is_dead(*link)] == []


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`(\w+/[\w/]+\.py)`", prose_of(page))
    paths = [re.sub(r"^app/", "controllers/application/", each) for each in named]

    assert [each for each in paths if not (ROOT / each).exists() and not (ROOT / "reconciler" / each).exists()] == []


@pytest.mark.parametrize("path", ["deploy/Dockerfile", "docs/how-to/operations.md"])
def test_the_image_and_the_manual_have_the_allocator_settings_that_are_measured(path):
    assert dict(re.findall(r"(MALLOC_\w+)=(\d+)", (ROOT / path).read_text())) == MALLOC
