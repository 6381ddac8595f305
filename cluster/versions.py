"""Asking another process which driftsync it has loaded, and how many files it may open."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..common import loaded


class ProcessFacts(NamedTuple):
    """The answer to a `probe`."""

    #: None if it can't import driftsync.
    version: str | None
    checksum: str | None
    #: Its ``ulimit -n``, if it has one.
    descriptors: int | None

    def fault(self, who: str) -> str | None:
        """What to do about the process, or None if it has the same code as this one."""
        ours = loaded.VERSION
        if self.version == ours and self.checksum == loaded.CHECKSUM:
            return None
        if self.version == ours:
            return (
                f"{who} has loaded other code of driftsync {ours} than this client has: install "
                "the same build on both, and restart whichever was started before that"
            )
        found = "lacks driftsync" if self.version is None else f"has driftsync {self.version}"
        return f"{who} {found}: install driftsync {ours} there, as on this client, and restart it"


def probe() -> Callable[[], tuple[Any, ...]]:
    """A function that gives the fields of `ProcessFacts`. Being nested, it travels by value."""

    def driftsync_facts() -> tuple[Any, ...]:
        import sys
        from importlib import import_module, metadata

        limit = None
        if sys.platform != "win32":
            import resource

            soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            limit = None if soft == resource.RLIM_INFINITY else soft
        try:
            import_module("driftsync.workers")
            found = sys.modules.get("driftsync.common.loaded")
            if found is None:  # a release that didn't note what it loaded
                return metadata.version("driftsync"), None, limit
        except Exception:  # a broken install may raise anything
            return None, None, limit
        return found.VERSION, found.CHECKSUM, limit

    return driftsync_facts
