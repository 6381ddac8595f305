"""Reading the contents of a report from any kind of run directory."""

from __future__ import annotations

from pathlib import Path

from ...common.atomic import DRAFT
from ...common.errors import InputError
from ...common.run_directory import LOOP_RUN, POLICY_RUN, RUN, TABLE_RUN, RunReader
from ...coordinator.runs import CHECKPOINT_FILE
from .contents import Contents
from .loop import read_loop
from .policy import read_policy
from .training import read_training


def read(directory: Path) -> Contents:
    """Whatever is wrong with the directory raises `InputError`."""
    has_draft = any(path.is_dir() for path in directory.glob(f"{DRAFT}*"))
    try:
        reader = RunReader(directory, [TABLE_RUN, LOOP_RUN, POLICY_RUN])
    except InputError:
        has_begun = has_draft or (directory / CHECKPOINT_FILE).exists()
        if has_begun and not (directory / RUN).exists():
            raise InputError(
                f"the run in {directory} is still going or was killed, so it has no report "
                "yet: let it end, or go on with its command and --resume"
            ) from None
        raise
    try:
        if reader.format == POLICY_RUN:
            return read_policy(reader)
        return (read_loop if reader.format == LOOP_RUN else read_training)(reader, has_draft)
    except AttributeError as error:  # a list or a number where JSON should have an object
        raise InputError(f"a file in {directory} is damaged: {error}") from error
