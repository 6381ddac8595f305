"""A user's script, as the function of a site that has a process of its own."""

from __future__ import annotations

import os
import runpy
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .site import LoopSite, take_over_process


@dataclass(frozen=True)
class Script:
    """It carries its source, so a worker needn't have the file."""

    path: str
    source: bytes
    arguments: Sequence[str]
    working_folder: str

    @classmethod
    def read(cls, path: Path, arguments: Sequence[str]) -> Self:
        """Raises SyntaxError here, rather than at every site."""
        compile(source := path.read_bytes(), path, "exec", dont_inherit=True)
        return cls(str(path.absolute()), source, tuple(arguments), os.getcwd())

    def __call__(self, site: LoopSite) -> None:
        """Run as ``python SCRIPT ARGUMENTS`` would, in the same folders if they exist here."""
        take_over_process(site)
        with suppress(OSError):
            os.chdir(self.working_folder)
        path = Path(self.path)
        sys.path.insert(0, str(path.resolve().parent))
        with ExitStack() as stack:
            if not (os.access(path, os.R_OK) and path.read_bytes() == self.source):
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
                path.write_bytes(self.source)
            sys.argv[:] = [str(path), *self.arguments]
            runpy.run_path(str(path), run_name="__main__")
