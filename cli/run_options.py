"""The flags of a run's settings, for the commands that start one."""

from __future__ import annotations

import math
import pkgutil
from pathlib import Path
from typing import Any

import click

from .options import given_settings

ROUND_SECONDS_FLAG: dict[str, Any] = {
    "help": "End a round after this many seconds; inf for never.",
    "metavar": "S",
    "callback": lambda ctx, flag, seconds: None if seconds == math.inf else seconds,
}
#: The run settings whose flags don't simply follow from their declarations.
SETTING_FLAGS: dict[str, dict[str, Any] | None] = {
    "safe_function": {"help": "ball, variance, norm, or MODULE:FUNCTION for your own."},
    "budget": {"metavar": "BYTES"},
    "site_timeout": {"metavar": "S"},
    "max_round_seconds": ROUND_SECONDS_FLAG,
    # A command has its own flags for these, and --out is the checkpoint's folder.
    **dict.fromkeys(("checkpoint", "resume", "detach", "workers", "resources")),
}


resume_option = click.option(
    "--resume", is_flag=True, default=None, help="Go on from the checkpoint in --out."
)


def check_resume(resume: bool | None, out: Path | None) -> None:
    if resume and out is None:
        raise click.UsageError("--resume needs --out, the run directory to go on from")


def run_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Keywords of `RunSettings`, from those that are left once a command has taken its own."""
    settings = given_settings(flags)
    if "period" in settings and settings.get("sync") != "periodic":
        raise click.UsageError("--period has no effect without --sync periodic")
    if ":" in (name := settings.get("safe_function", "")):
        try:
            settings["safe_function"] = pkgutil.resolve_name(name)
        except Exception as error:  # whatever the user's module raises
            raise click.UsageError(
                f"can't import --safe-function {name} ({error!r}): --upload makes a module known"
            ) from error
    return settings
