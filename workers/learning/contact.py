"""How the parties to a run on Dask reach each other, and the scheduler's registry of runs."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
from tblib import pickling_support

from ...pubsub.scheduler import call

HANDLER = "driftsync_runs"

#: Each round's summary, for any listener.
RESULTS = "results"
#: What only the run's own clients follow: its progress, and its end.
NEWS = "news"
#: An empty message from the registry: it has something new for the coordinator.
ORDERS = "orders"
#: Sites' requests for rows that the client holds.
ROWS = "rows"


def topic(run_id: str, name: str) -> str:
    return f"{run_id}/{name}"


def ask(operation: str, run_id: str, client: Any = None, **arguments: Any) -> Any:
    """Call a method of the registry, from a task or beside ``client``."""
    return call(HANDLER, client=client, operation=operation, run_id=run_id, **arguments)


@contextmanager
def failing_the_run(run_id: str, site: int | None, incarnation: int) -> Iterator[None]:
    """An exception in a site, or with None in the coordinator, goes to the run's clients."""
    try:
        yield
    except BaseException as error:
        report_failure(run_id, site, incarnation, error, answers=False)


def report_failure(
    run_id: str, site: int | None, incarnation: int, error: BaseException, answers: bool = True
) -> None:
    """``answers`` says whether the task can still take part in a last round."""
    what, cause = f"{type(error).__name__}: {error}", _pickled(error)
    ask("fail", run_id, site=site, incarnation=incarnation, what=what, cause=cause, answers=answers)


def _pickled(error: BaseException) -> bytes:
    """The exception with its traceback, or that traceback as text if it can't be pickled."""
    try:
        pickling_support.install(error)
        return bytes(cloudpickle.dumps(error))
    except Exception:
        return bytes(cloudpickle.dumps(RuntimeError("".join(traceback.format_exception(error)))))
