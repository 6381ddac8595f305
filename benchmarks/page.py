"""The page of figures: its generated blocks, and the tables in them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"
#: The environment variable that names the file for a benchmark's figures.
FIGURES_FILE = "BENCHMARK_FIGURES"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def blocks(page: Path) -> list[str]:
    """The names of the page's blocks, in order."""
    return re.findall(r"^<!-- begin (\w+) -->$", page.read_text("utf-8"), re.MULTILINE)


def rewrite(page: Path, name: str, block: str) -> None:
    text, begin, end = page.read_text("utf-8"), f"<!-- begin {name} -->", f"<!-- end {name} -->"
    if text.count(begin) != 1 or text.count(end) != 1 or text.index(begin) > text.index(end):
        raise ValueError(f"{page} must have {begin} and then {end}, once each")
    before, after = text.partition(begin)[0], text.partition(end)[2]
    write_atomically(page, f"{before}{begin}\n\n{block}\n\n{end}{after}")


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, "utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def settings_text(settings: Mapping[str, Any]) -> str:
    """A run's keywords, as they are typed."""
    return ", ".join(f"`{k}={v!r}`" for k, v in settings.items()).replace("'", '"') or "defaults"
