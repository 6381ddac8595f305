"""The Python examples of the README and the guides run, each page as one script."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = [
    path.relative_to(ROOT)
    for folder in ("common", "protocol", "cluster", "workers", "coordinator")
    for path in sorted((ROOT / folder).rglob("*.py"))
]


def text(path):
    return (ROOT / path).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(text(p))], ids=lambda p: p.name
)
def test_a_pages_examples_run(page, tmp_path):
    # With -c, Dask's workers don't run the script again, so it needs no main guard.
    script = "\n".join(EXAMPLE.findall(text(page)))
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("path", [p for p in SOURCES if ">>> " in text(p)], ids=str)
def test_a_modules_docstring_examples_run(path):
    module = importlib.import_module(".".join(("driftsync", *path.with_suffix("").parts)))
    assert doctest.testmod(module).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
