import io
import re
import threading
import warnings
from dataclasses import replace

import pytest
from rich.console import Console

from driftsync.cli import display as module
from driftsync.cli.display import Display
from driftsync.cli.text import csv_text, size
from driftsync.coordinator import Alarm, Progress, Report, RoundSummary, Scores
from tests.clusters import eventually

NOW = Progress(rows=2500, rounds=12, bytes=3_400_000, zone_used=0.4)
FIGURES = [
    "2,500 of 10,000 rows",
    "40% of the safe zone used",
    "12 rounds, 3.4 MB sent",
    "loss 0.25",
]


class Screen(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shows_figures = threading.Event()

    def write(self, text):
        written = super().write(text)
        if all(figure in text for figure in FIGURES):
            self.shows_figures.set()
        return written


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_live_in_a_terminal_and_plain_elsewhere(terminal, monkeypatch):
    monkeypatch.setattr(module, "_PLAIN_SECONDS", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    screen = Screen()
    with Display(Console(file=screen, force_terminal=terminal, width=80)) as display:
        display.follow(lambda: NOW, 10_000)
        for loss in 0.5, 0.25, None:  # the last round had no rows
            display.round_closed(RoundSummary(1, 0, 2, 0, 0, 0.0, 0.0, loss, {}))
        assert screen.shows_figures.wait(30)
    assert ("\x1b[" in screen.getvalue()) == terminal


def test_scores_are_shown_and_so_are_alarms_that_are_new(monkeypatch):
    monkeypatch.setattr(module, "_PLAIN_SECONDS", 0.01)
    scores, screen = (
        Scores({"f1": 0.5, "roc_auc": None}, {"f1": 0.25, "roc_auc": 1}, 9, 99),
        Screen(),
    )
    old, new = (
        RoundSummary(n, 0, 2, 0, 0, 0.0, 0.0, 0.25, {}, alarms=(Alarm(n, 4000, 2000, 64, 0.1, 2),))
        for n in (1, 2)
    )
    with Display(Console(file=screen)) as display:
        so_far = Report(0, 2, 1, 0, 0, 0, 0.0, "kernel", {}, (old,))
        display.follow(lambda: replace(NOW, scores=scores), 10_000, so_far)
        display.round_closed(new)
        eventually(lambda: "roc_auc undefined" in screen.getvalue())
    assert "f1 0.5000 on the last 9 new rows and 0.2500 on all" in screen.getvalue()
    assert re.findall("Alarm: .* site (.), from about row 4,000", screen.getvalue()) == ["2"]


def test_a_warning_becomes_a_notice_in_plain_text():
    screen = Screen()
    with Display(Console(file=screen)):
        warnings.warn("[bold]too\nfast\x07 :smile:", stacklevel=1)
    assert screen.getvalue() == "Note: [bold]too fast\\x07 :smile:\n"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"])
def test_a_formula_is_marked_as_text(text):
    assert csv_text(text) == "'" + text


@pytest.mark.parametrize("text", ["-1", "+2.5e3", "-", "a=b", "<script>", "naïve"])
def test_other_text_is_left_alone(text):
    assert csv_text(text) == text


def test_sizes_take_the_nearest_unit():
    assert [size(n) for n in (999, 1000, 999_999, 2.5e9)] == ["999 B", "1.0 kB", "1.0 MB", "2.5 GB"]
