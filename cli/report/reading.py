"""Which kind of run a directory holds."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from ...common.atomic import DRAFT
from ...common.errors import InputError
from ...common.run_directory import POLICY_RUN, RUN, RunReader
from ...coordinator.runs.base import checkpoint
from .contents import Contents
from .policy import read_policy
from .training import read_training


def read(directory: Path) -> Contents:
    """Whatever is wrong with the directory raises `InputError`."""
    try:
        if _holds_policy(directory):
            return read_policy(directory)
        has_draft = any(path.is_dir() for path in directory.glob(f"{DRAFT}*"))
        try:
            reader = RunReader(directory)
        except InputError:
            has_begun = has_draft or (directory / checkpoint.CHECKPOINT_FILE).exists()
            if has_begun and not (directory / RUN).exists():
                raise InputError(
                    f"the run in {directory} is still going or was killed, so it has no report "
                    "yet: let it end, or go on with `driftsync train --resume`"
                ) from None
            raise
        return read_training(reader, has_draft)
    except AttributeError as error:  # a list or a number where JSON should have an object
        raise InputError(f"a file in {directory} is damaged: {error}") from error


def _holds_policy(directory: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):  # `RunReader` will name the cause
        return json.loads((directory / RUN).read_bytes())["format"] == POLICY_RUN.name
    return False
