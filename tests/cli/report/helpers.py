import json
import shutil
from pathlib import Path

from tests.cli.helpers import invoke

FORMATS = Path(__file__).parents[2] / "formats"


def copy_of(sample, name):
    """A copy, in the current folder, of a run directory in tests/formats."""
    return Path(shutil.copytree(FORMATS / sample, name))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def rewrite_lines(path, changes):
    """A line for each of ``changes``, and otherwise like the file's first."""
    first = json.loads(path.read_text().splitlines()[0])
    path.write_text("".join(json.dumps(first | change) + "\n" for change in changes))


def page_of(run):
    result = invoke("report", run)
    assert result.exit_code == 0, result.stderr
    return (run / "report.html").read_text(encoding="utf-8")
