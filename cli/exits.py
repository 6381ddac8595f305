"""How a command ends: its exit status, and one line about what went wrong."""

from __future__ import annotations

import os
from typing import Any, NoReturn

import click

from ..common.signals import signals_as_interrupts
from .text import one_line

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Commands(click.Group):
    """A group whose commands end in one line rather than a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with signals_as_interrupts():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            status, message = INTERRUPTED, "Interrupted."
        except (click.exceptions.Exit, BrokenPipeError):  # click ends these quietly
            raise
        except Exception as error:
            if os.environ.get("DRIFTSYNC_TRACEBACK"):
                raise
            command = self.commands.get(ctx.invoked_subcommand or "", self)
            status, cause = _explain(error, command)
            message = f"Error: {cause}"
        finally:
            # If Ctrl-C came inside an eval, as while a dataclass was made, `python -m` would end
            # by that signal although it was handled. The next eval makes CPython forget it.
            eval("None")
        click.echo(one_line(message), err=True)
        ctx.exit(status)


def exit_interrupted(message: str = "Interrupted.") -> NoReturn:
    """End a command that has dealt with an interrupt itself."""
    click.echo(message, err=True)
    raise click.exceptions.Exit(INTERRUPTED)


def _explain(error: Exception, command: click.Command) -> tuple[int, str]:
    """The exit status, and the message with parameters shown as the command's flags."""
    from ..common.errors import InputError, describe_error, respell
    from .flags import flag_speller

    speller = flag_speller(command)
    if isinstance(error, click.ClickException):
        return error.exit_code, respell(error.format_message(), error, speller)

    from ..cluster.errors import ClusterError
    from ..coordinator.runs.base.errors import RunError
    from ..workers.models.trainer import BatchError

    message = describe_error(error, speller)
    if isinstance(error, InputError | BatchError | ClusterError):
        return BAD_INPUT, message
    if isinstance(error, RunError | OSError):
        return FAILED, message
    return FAILED, f"{type(error).__name__}: {message} (DRIFTSYNC_TRACEBACK=1 shows where)"
