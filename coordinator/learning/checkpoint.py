"""A run's last commit on disk."""

from __future__ import annotations

from collections.abc import Sequence

from .journal import Snapshot
from .report import RoundSummary


class Checkpointer:
    """Saves one run's snapshots. It pickles, since a detached run's coordinator does the saving."""

    #: How often a run saves, at most.
    seconds = 2.0

    def save(self, snapshot: Snapshot, history: Sequence[RoundSummary]) -> None:
        """Replace the checkpoint atomically, or raise OSError and leave it as it was."""
        raise NotImplementedError
