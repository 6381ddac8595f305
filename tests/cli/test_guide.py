import re
import shlex
from pathlib import Path

from driftsync.cli.main import main
from tests.cli.helpers import invoke, orders

DOCS = Path(__file__).parents[2] / "docs"


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / "files.md").read_text(), re.DOTALL)


def test_the_guides_examples_run():
    table = orders(100).drop(columns="minutes")
    table.assign(sent=[f"2024-01-{row % 28 + 1:02}" for row in range(100)]).to_csv("orders.csv")
    commands = [shlex.split(line)[1:] for line in "".join(blocks("sh")).splitlines()]
    assert commands
    for command in commands:
        result = invoke(*command, *(["--backend", "simulator"] if command[0] == "train" else []))
        assert result.exit_code == 0, result.stderr
    (example,) = blocks("py")  # it needs what the commands saved, so it is no script of its own
    exec(example, {})


def test_the_reference_names_every_flag():
    reference = (DOCS / "commands.md").read_text()
    options = [p for c in main.commands.values() for p in c.params if p.param_type_name == "option"]
    assert [p.name for p in options if not any(f"`{flag}" in reference for flag in p.opts)] == []
