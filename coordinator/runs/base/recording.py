"""Following a run to its end for a command: showing its progress, and writing its rounds down."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict
from typing import Any, Protocol

from ....common.run_directory import ROUNDS
from ....common.signals import wait_interruptibly
from .report import Progress, Report, RoundSummary
from .run import Run
from .run_writer import RunWriter


class Watcher(Protocol):
    """Shows a user how far training has come."""

    def phase(self, text: str) -> None:
        """Show that a step without a progress bar has begun."""

    def notice(self, text: str) -> None:
        """Tell the user something. The text may mark parameters."""

    def follow(
        self, progress: Callable[[], Progress], total_rows: int | None, so_far: Report | None = None
    ) -> None:
        """Show training's progress, from ``so_far`` on. Any thread may call ``progress``."""

    def round_closed(self, summary: RoundSummary) -> None:
        """Take note of a round. Any thread may call this."""


def record_to_end(
    run: Run, watcher: Watcher, writer: RunWriter | None, after: int, total_rows: int | None
) -> bool:
    """Wait for the run to end, and write its rounds after this one. Returns whether it was stopped.

    A `KeyboardInterrupt` stops it, with a last round. A second one closes it, and is raised.
    """
    with ThreadPoolExecutor(1) as recorder, run:
        # On a thread, so that an interrupt finds this one waiting and can't cut a line short.
        recorded = recorder.submit(_record_rounds, run, watcher, writer, after)
        try:
            watcher.follow(lambda: run.progress, total_rows)
            _wait_for(recorded)
        except KeyboardInterrupt:
            watcher.phase("Closing the last round (interrupt again to give up)")
            run.stop()
            _wait_for(recorded)
            return True
    return False


def figures(report: Report) -> dict[str, Any]:
    """The part of a command's summary that every run has."""
    names = ("rows", "sites", "rounds", "subrounds", "bytes", "seconds")
    losses = (summary.loss for summary in reversed(report.history) if summary.loss is not None)
    return {name: getattr(report, name) for name in names} | {
        "loss": next(losses, None),
        "lost_sites": [asdict(lost) for lost in report.lost_sites],
    }


def totals(report: Report) -> dict[str, Any]:
    """The report as result.json has it. The rounds have a file of their own."""
    return {key: value for key, value in report.as_dict().items() if key != "history"}


def _record_rounds(run: Run, watcher: Watcher, writer: RunWriter | None, after: int) -> None:
    for summary in run.rounds():
        watcher.round_closed(summary)
        if writer is not None and summary.round > after:
            writer.append_line(ROUNDS, summary.as_dict())


def _wait_for(future: Future[None]) -> None:
    wait_interruptibly(lambda seconds: wait([future], seconds).done)
    future.result()
