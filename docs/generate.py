"""``python -m docs.generate`` rewrites the parts of these pages that follow from the settings."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

from driftsync.cli.flags import SettingOption
from driftsync.cli.train import train
from driftsync.common.parameters import spell
from driftsync.coordinator.runs import RunSettings

FOLDER = Path(__file__).resolve().parent
_GENERATED = re.compile(r"(<!-- python -m docs.generate -->\n).*?(<!-- end -->)", re.DOTALL)


def settings_table() -> str:
    rows = ["| setting | default | allowed | meaning |", "| --- | --- | --- | --- |"]
    for name, (default, rule, about) in RunSettings.declarations().items():
        meaning = spell(about, lambda name, value: f"`{name}={value}`" if value else f"`{name}`")
        rows.append(f"| `{name}` | `{default!r}` | {rule.allowed} | {meaning} |")
    return "\n".join(rows)


def settings_flags() -> str:
    options = [option for option in train.params if isinstance(option, SettingOption)]
    flags = ", ".join(f"`{option.opts[0]}`" for option in options)
    return textwrap.fill(f"{flags}.", 100, break_on_hyphens=False)


#: What goes between the two marker comments of each page.
PARTS = {"reference.md": settings_table, "commands.md": settings_flags}


def regenerated(page: str) -> str:
    """The page's text with its generated part brought up to date."""
    text = (FOLDER / page).read_text(encoding="utf-8")
    text, count = _GENERATED.subn(lambda found: f"{found[1]}\n{PARTS[page]()}\n\n{found[2]}", text)
    if count != 1:
        raise ValueError(f"{page} must have one generated part, and has {count}")
    return text


if __name__ == "__main__":
    for page in PARTS:
        (FOLDER / page).write_text(regenerated(page), encoding="utf-8")
