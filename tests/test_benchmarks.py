"""The page of figures, and the command that rewrites it."""

import json
import re
import shutil

import pytest

from benchmarks import __main__ as runner
from benchmarks import machine
from benchmarks.page import PAGE, ROOT, blocks, rewrite

SOURCES = {path.stem: path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("*.py")}


@pytest.fixture
def page(tmp_path):
    return shutil.copy(PAGE, tmp_path / PAGE.name)


def defining(function):
    return {name for name, source in SOURCES.items() if f"\ndef {function}(" in source}


def without(name, text):
    return re.sub(f"(?s)(?<=<!-- begin {name} -->).*(?=<!-- end {name} -->)", "", text)


def test_every_benchmark_has_one_block_and_a_function_that_draws_it():
    assert defining("measure") <= defining("markdown")
    assert [name for name in defining("markdown") if blocks(PAGE).count(name) != 1] == []


@pytest.mark.parametrize("name", blocks(PAGE))
def test_rewriting_a_block_leaves_the_rest_alone(page, name):
    before = page.read_text("utf-8")
    rewrite(page, name, r"4× \1")
    after = page.read_text("utf-8")
    assert f"<!-- begin {name} -->\n\n4× \\1\n\n<!-- end {name} -->" in after
    assert without(name, after) == without(name, before)
    assert list(page.parent.iterdir()) == [page]


def test_a_block_with_no_end_is_refused(page):
    page.write_text(text := "<!-- begin demo -->\nprose\n")
    with pytest.raises(ValueError, match="end demo"):
        rewrite(page, "demo", "figures")
    assert page.read_text() == text


def test_a_benchmark_that_fails_is_reported_and_keeps_its_block(page, tmp_path):
    page.write_text(text := "<!-- begin absent -->\nold\n<!-- end absent -->\n")
    (problem,) = runner.update(["absent"], False, page, tmp_path)
    assert "absent" in problem and "status 1" in problem
    assert page.read_text() == text


def test_redrawing_goes_on_after_a_failure_and_names_the_machine_that_measured(page, tmp_path):
    figures = {"8": {"steps": 1000, "driftsync": 3000, "sync": 2000, "ratio": 1.5}}
    other = machine.describe() | {"cores": 96, "processor": "Z80"}
    stored = {"format": 1, "figures": figures, "machine": other}
    (tmp_path / "sampling.json").write_text(json.dumps(stored))
    (problem,) = runner.update(["demo", "sampling"], True, page, tmp_path)
    assert "demo.json is missing" in problem
    after = page.read_text("utf-8")
    assert "| 8 | 1,000 | 3,000 | 2,000 | 1.50 |\n\n*96 cores of Z80" in after
    assert without("sampling", after) == without("sampling", PAGE.read_text("utf-8"))
