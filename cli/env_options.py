"""The argument and the flags that name an environment, and the errors of finding it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, Self

import click

from .options import COUNT, key_values, take_fields, together

env_options = together(
    click.argument("env_id"),
    click.option(
        "--env-arg",
        "env_args",
        multiple=True,
        metavar="KEY=VALUE",
        callback=key_values,
        help="An argument of the environment, such as is_slippery=false. Repeatable.",
    ),
    click.option(
        "--max-episode-steps",
        type=COUNT,
        metavar="N",
        help="Truncate an episode after this many steps.  [default: the environment's limit]",
    ),
    click.option(
        "--action-repeat",
        type=COUNT,
        metavar="N",
        help="Take each action this many times, and sum the rewards.  [default: 1]",
    ),
    click.option(
        "--atari",
        is_flag=True,
        help="Apply Gymnasium's Atari preprocessing: every 4th frame, grey, 84 by 84.",
    ),
    click.option(
        "--frame-stack",
        type=COUNT,
        metavar="N",
        help="With --atari, observe the last N frames.  [default: one, unstacked]",
    ),
)


@dataclass(frozen=True)
class EnvFlags:
    """The values of `env_options`."""

    env_id: str
    env_args: dict[str, Any]
    max_episode_steps: int | None
    action_repeat: int | None = None
    atari: bool = False
    frame_stack: int | None = None

    def __post_init__(self) -> None:
        if self.frame_stack and not self.atari:
            raise click.UsageError("--frame-stack needs --atari")

    @classmethod
    def take(cls, flags: dict[str, Any]) -> Self:
        """Remove these flags from a command's keywords."""
        return cls(**take_fields(cls, flags))

    @property
    def spec(self) -> dict[str, Any]:
        """The environment as a dict, which keeps its arguments apart from the fleet's settings."""
        return {
            "id": self.env_id,
            "kwargs": self.env_args,
            "max_episode_steps": self.max_episode_steps,
            "atari": {"frame_stack": self.frame_stack} if self.frame_stack else self.atari,
            "action_repeat": self.action_repeat,
        }

    def check(self, *, runs_here: bool) -> None:
        """Look the id up, and import the environment too if it ``runs_here``."""
        from ..workers.envs.recipes import UnknownEnvError, recipe

        try:
            found = recipe(self.spec)
            if runs_here:
                found.load()
        except UnknownEnvError as error:
            atari = self.env_id.startswith("ALE/") and "ale_py" not in sys.modules
            raise click.UsageError(
                f"{self.env_id} needs the package ale-py: install it" if atari else str(error)
            ) from error
        except Exception as error:  # whatever the user's module raises
            missing = isinstance(error, ModuleNotFoundError)
            advice = ": install it, or name its file with --upload" if missing else ""
            raise import_error(self.env_id, error, advice) from error


def import_error(what: str, error: Exception, advice: str = "") -> click.UsageError:
    return click.UsageError(f"can't import {what} ({type(error).__name__}: {error}){advice}")


@contextmanager
def env_errors() -> Iterator[None]:
    """Exit with status 2 if an environment is missing or misconfigured, and 1 if it fails."""
    from gymnasium.error import DependencyNotInstalled, UnregisteredEnv

    from ..coordinator import EnvError
    from ..workers.envs import AtariError

    try:
        yield
    except EnvError as error:
        cause = error.__cause__
        missing = isinstance(cause, ImportError | DependencyNotInstalled | UnregisteredEnv)
        # Gymnasium says this when the constructor refuses the arguments.
        refused = isinstance(cause, TypeError) and "environment creator" in str(cause)
        unsuited = isinstance(cause, AtariError)
        kind = click.UsageError if missing or refused or unsuited else click.ClickException
        raise kind(str(error)) from error


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Keep stdout for the result. Simulators print, also from C and from workers started here."""
    sys.stdout.flush()
    stdout = os.dup(1)
    try:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
