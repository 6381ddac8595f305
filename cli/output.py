"""Checking and opening the files that commands write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

import click

from ..common.atomic import replacing


def open_output(path: Path) -> AbstractContextManager[IO[bytes]]:
    """A file that replaces ``path`` once it is whole. A pipe or a device is written directly."""
    return path.open("wb") if path.exists() and not path.is_file() else replacing(path.resolve())


def check_not_data(flag: str, path: Path, data: Iterable[str]) -> None:
    if path.is_file() and any(os.path.exists(file) and path.samefile(file) for file in data):
        raise click.UsageError(f"{flag} {path} would overwrite the data: name another file")
