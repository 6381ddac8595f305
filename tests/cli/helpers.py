import json
import re
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from driftsync.cli.flags import flag_speller
from driftsync.cli.main import main
from driftsync.common.errors import describe_error

COMMAND = [sys.executable, "-m", "driftsync.cli"]
SIMULATED = ["--backend", "simulator", "--sites", "2"]


def orders(n_rows=600, seed=0):
    """``late`` follows a noisy linear rule of the other columns, and so does ``minutes``."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "km": random.uniform(0, 900, n_rows).round(1),
            "kg": random.normal(20, 5, n_rows).round(2),
            "depot": random.choice(["east", "north", "west"], n_rows),
        }
    )
    minutes = table.km / 10 + 2 * table.kg + 30 * (table.depot == "west")
    minutes += random.normal(0, 5, n_rows)
    return table.assign(minutes=minutes.round(2), late=np.where(minutes > 110, "yes", "no"))


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def train(*arguments):
    """The ``--json`` object of a run that must succeed."""
    result = invoke("train", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def error_of(result, status=2):
    """The one line that a failed command ends with."""
    assert result.exit_code == status, result.output
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    return result.stderr.splitlines()[-1]


@contextmanager
def raises_in_train(kind, match):
    """As `pytest.raises`, but it matches the message as ``driftsync train`` shows it."""
    with pytest.raises(kind) as caught:
        yield
    shown = describe_error(caught.value, flag_speller(main.commands["train"]))
    assert re.search(match, shown), shown


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
