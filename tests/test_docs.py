"""The Python examples of each page run in order, in one namespace and an empty folder."""

import re
import shutil
from pathlib import Path

import pytest

from tests.benchmarks.gallery import TOLERANCE, figures_of

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
GALLERY = sorted((ROOT / "docs" / "gallery").glob("*.md"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(text_of(p))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in EXAMPLE.findall(text_of(page)):
        exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", GALLERY, ids=lambda page: page.name)
def test_the_gallery_finds_the_known_values_at_a_loose_tolerance(page, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(page.parent, tmp_path / "gallery"))
    stated = float(TOLERANCE.search(text_of(page))[1])
    loose = 0.1 if stated > 1e-4 else 1e-2
    for found, known in figures_of(page, loose):
        assert found == pytest.approx(known, rel=loose)


@pytest.mark.parametrize("page", PAGES + GALLERY, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
