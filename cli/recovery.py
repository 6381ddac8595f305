"""Going on with a command's run after its scheduler has died."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from ..common.folder_lock import run_lock
from .options import ClusterFlags, SchedulerLost

if TYPE_CHECKING:
    from .display import Display

_Result = TypeVar("_Result")
_PATIENCE = 600.0

wait_for_scheduler_option = click.option(
    "--wait-for-scheduler",
    "patience",
    type=click.FloatRange(min=0),
    default=_PATIENCE,
    metavar="S",
    help="With --out, wait this long for a scheduler that has died, and then resume."
    f"  [default: {_PATIENCE:g}]",
)


def outlasting_the_scheduler(
    attempt: Callable[[ClusterFlags, bool], _Result],
    cluster: ClusterFlags,
    out: Path | None,
    patience: float,
    display: Display,
) -> _Result:
    """Call ``attempt(cluster, resume)``, and again whenever a lost scheduler has returned.

    ``resume`` is true once an attempt has saved something in ``out``.
    """
    before, resume, returning = _saved(out), False, None
    while True:
        try:
            if returning and out:
                display.phase(returning.phase)
                with run_lock(out) if out.is_dir() else nullcontext(), returning.connect():
                    display.notice("the scheduler is back")
            return attempt(cluster, resume)
        except SchedulerLost as lost:
            if out is None:
                raise SchedulerLost(
                    f"{lost.message}: only a run with --out can be resumed"
                ) from None
            resume = resume or _saved(out) != before
            if resume or (before and click.get_current_context().params.get("resume")):
                advice = f"the same command with --resume goes on from {out}"
            else:
                advice = "nothing was saved yet, so run the same command again"
            if not patience or lost.is_final:
                raise SchedulerLost(f"{lost.message}: {advice}") from None
            display.notice(
                f"{lost.message}; waiting up to {patience:g} s for it to return. "
                f"If you stop waiting, {advice}"
            )
            returning = replace(cluster, patience=patience, former_workers=lost.workers)


def _saved(out: Path | None) -> set[tuple[str, int]]:
    """The checkpoint and the policy's weights in a run directory, and when each was saved."""
    return {(path.name, path.stat().st_mtime_ns) for path in out.glob("*.npz")} if out else set()
