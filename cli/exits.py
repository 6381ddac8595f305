"""How a command ends: its exit status, and one line about what went wrong."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from .text import one_line

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Commands(click.Group):
    """A group whose commands end in one line rather than a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _interruptible():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            status, message = INTERRUPTED, "Interrupted."
        except (click.exceptions.Exit, BrokenPipeError):  # click ends these quietly
            raise
        except Exception as error:
            if os.environ.get("DRIFTSYNC_TRACEBACK"):
                raise
            status, cause = _explain(error)
            message = f"Error: {cause}"
        click.echo(one_line(message), err=True)
        ctx.exit(status)


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, click.ClickException):
        return error.exit_code, error.format_message()

    from ..coordinator.cluster import ClusterError
    from ..coordinator.learning.checkpoint import CheckpointError
    from ..coordinator.learning.errors import RunError
    from ..workers.models.trainer import BatchError
    from ..workers.tables.errors import InputError

    if isinstance(error, InputError | BatchError | ClusterError | CheckpointError):
        return BAD_INPUT, str(error)
    if isinstance(error, RunError | OSError):
        return FAILED, str(error)
    return FAILED, f"{type(error).__name__}: {error} (DRIFTSYNC_TRACEBACK=1 shows where)"


@contextmanager
def _interruptible() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C, and hear SIGINT in a shell's background job too."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                before = signal.signal(number, signal.default_int_handler)
                undo.callback(signal.signal, number, before)
        yield
