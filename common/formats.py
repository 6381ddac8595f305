"""The name and the version that every stored file carries."""

from __future__ import annotations

import dataclasses
import os
import zipfile
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from .errors import InputError


class NewerFormatError(InputError):
    """A later release of driftsync wrote the file."""


class Format(NamedTuple):
    name: str
    #: The version that is written. Every earlier one is still read.
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": self.name, "version": self.version}

    def matches(self, header: Any, path: str | os.PathLike[str]) -> bool:
        """Whether a file's JSON header is of this format. Raises if it is of a newer version."""
        if not isinstance(header, dict) or header.get("format") != self.name:
            return False
        if not isinstance(version := header.get("version"), int):
            raise InputError(f"{os.fspath(path)} is damaged: its format has no version")
        if version > self.version:
            raise NewerFormatError(
                f"{os.fspath(path)} has format version {version}, and this driftsync reads up to "
                f"{self.version}. For version {version}: upgrade driftsync"
            )
        return True


def open_arrays(file: IO[bytes]) -> Any:
    """The arrays of an .npz file. For any other file, NumPy would suggest unpickling it."""
    if not zipfile.is_zipfile(file):
        raise ValueError("it isn't a whole .npz file")
    file.seek(0)
    return np.load(file, allow_pickle=False)


def revive(kind: type[Any], saved: Mapping[str, Any], *by_site: str) -> Any:
    """A dataclass from its JSON, where site numbers are text and later versions may add keys."""
    values = {f.name: saved[f.name] for f in dataclasses.fields(kind) if f.name in saved}
    for name in by_site:
        values[name] = {int(site): value for site, value in dict(saved[name]).items()}
    return kind(**values)
