"""Progress on stderr: live in a terminal, and a plain line now and then anywhere else."""

from __future__ import annotations

import logging
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle
from typing import TYPE_CHECKING, Any, Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ..common.errors import describe_error
from ..common.parameters import spell
from .flags import flag_speller
from .text import count, live_score_lines, one_line, printable, size

if TYPE_CHECKING:
    from ..coordinator.runs.base.report import Progress, Report, RoundSummary

_PLAIN_SECONDS = 5.0
_BAR_WIDTH = 24


class _Notices(logging.Handler):
    """Shows what the library logs: slow and lost sites, and that it is compiling."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__(logging.INFO)
        self._show = show
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self._said:
            self._show(text)
        if record.levelno == logging.INFO:  # every kernel on every worker says the same
            self._said.add(text)


class Display:
    """Shows progress, as a `Watcher`. While it is open, warnings are notices."""

    def __init__(self, console: Console | None = None, unit: str = "row") -> None:
        self._unit = unit  # what a run's rows are called
        self._console = console or Console(stderr=True)
        self._spinner = Spinner("dots")
        self._speller = flag_speller()  # now, since other threads can't see click's context
        #: The progress, the rows to come and the time of the start, while training is under way.
        self._run: tuple[Callable[[], Progress], int | None, float] | None = None
        #: What a scan is doing, its share that is done and the time of its start.
        self._scan: tuple[str, float, float] | None = None
        self._loss: float | None = None
        self._shown_round = 0  # alarms up to here came before the display began
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self._open.enter_context(warnings.catch_warnings())
        warnings.showwarning = self._show_warning
        own, notices = logging.getLogger("driftsync"), _Notices(self.notice)
        own.addHandler(notices)
        self._open.callback(own.removeHandler, notices)
        if self._console.is_interactive:
            self._open.enter_context(
                Live(
                    console=self._console,
                    get_renderable=self._render,
                    refresh_per_second=8,
                    transient=True,
                    redirect_stdout=False,
                )
            )
        else:
            closed = threading.Event()
            thread = threading.Thread(target=self._print_lines, args=[closed], daemon=True)
            thread.start()
            self._open.callback(thread.join)
            self._open.callback(closed.set)
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()

    def say(self, text: str, style: str = "") -> None:
        """A line that stays on the screen, with any marked parameter shown as its flag."""
        self._console.print(Text(one_line(spell(text, self._speller)), style), soft_wrap=True)

    def quote(self, text: str) -> None:
        """Lines of a user's own, with their spacing."""
        self._console.print(Text(printable(text)), soft_wrap=True)

    def notice(self, text: str) -> None:
        self.say(f"Note: {text}", "yellow")

    def phase(self, text: str) -> None:
        self._spinner.update(text=Text(one_line(text)))
        self._run = self._scan = None

    def advance(self, doing: str, share: float) -> None:
        """Show how far a scan has come."""
        began = self._scan[2] if self._scan else time.monotonic()
        self._scan = doing, share, began

    def follow(
        self, progress: Callable[[], Progress], total_rows: int | None, so_far: Report | None = None
    ) -> None:
        self._loss = None
        self._shown_round = so_far.rounds if so_far else 0
        for summary in so_far.history if so_far else ():
            self.round_closed(summary)
        self._run = progress, total_rows, time.monotonic() - (so_far.seconds if so_far else 0)

    def round_closed(self, summary: RoundSummary) -> None:
        if summary.loss is not None:
            self._loss = summary.loss
        for alarm in summary.alarms if summary.round > self._shown_round else ():
            self.say(f"Alarm: {alarm}", "bold red")

    def _show_warning(self, message: Warning | str, *where: Any, **more: Any) -> None:
        self.notice(message if isinstance(message, str) else describe_error(message, self._speller))

    def _print_lines(self, closed: threading.Event) -> None:
        while not closed.wait(_PLAIN_SECONDS):
            if figures := self._figures():
                self.say(", ".join(text for _, text in figures))

    def _figures(self) -> list[tuple[float | None, str]]:
        """Each figure as text, with how full its bar is if it has one."""
        if (run := self._run) is None:
            if (scan := self._scan) is None:
                return []
            doing, share, began = scan
            return [(share, f"{doing}: {share:.0%}"), (None, f"{time.monotonic() - began:.0f} s")]
        progress, total, began = run
        now, seconds = progress(), time.monotonic() - began
        rows = f"{now.rows:,} of {total:,} rows" if total else count(now.rows, self._unit)
        figures = [
            (now.rows / total if total else None, rows),
            (now.zone_used, f"{now.zone_used:.0%} of the safe zone used"),
            (None, f"{count(now.rounds, 'round')}, {size(now.bytes)} sent, {seconds:.0f} s"),
        ]
        if (loss := self._loss) is not None:
            figures.append((None, f"loss {loss:.4g} in the last round"))
        if now.scores:
            figures += [(None, line) for line in live_score_lines(now.scores.as_dict())]
        return figures

    def _render(self) -> RenderableType:
        if not (figures := self._figures()):
            return self._spinner
        grid = Table.grid(padding=(0, 2))
        for (share, text), colour in zip(figures, cycle(("green", "yellow")), strict=False):
            bar = share is not None and ProgressBar(
                1, share, _BAR_WIDTH, complete_style=colour, finished_style=colour
            )
            grid.add_row(bar or "", text)
        return grid
