"""Batches that the client pushes with `Run.feed`, kept until they are in E."""

from __future__ import annotations

import bisect
import copy
import pickle
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ....protocol.messages import Mark
from ....protocol.roster import Commit
from ....workers.models.batches import check_finite
from ....workers.models.rows import Block, Rows
from ....workers.models.trainer import BatchError, Trainer
from ....workers.sites.feeds import PushedFeed, Segment
from ....workers.sites.runner import SiteSpec

#: With more than this waiting to get into E, `Run.feed` waits.
_MOST_BYTES = 32 << 20
#: What a block costs beside its rows.
_BLOCK_BYTES = 2048


class _FedSegment(NamedTuple):
    end: int  # the site's steps after it
    segment: Segment
    size: int


class Backlog:
    """The blocks that one site was fed, and that aren't in E yet. Any thread may use it."""

    def __init__(self, steps: int) -> None:
        self.steps, self.size = steps, 0
        self.closed = False
        self._entries: deque[_FedSegment] = deque()
        self._changed = threading.Condition()

    def add(self, block: Block) -> None:
        data = block.data
        size = _BLOCK_BYTES + (data.nbytes if isinstance(data, Rows) else len(pickle.dumps(data)))
        with self._changed:
            segment = Segment(block, (self.steps,))
            self.steps += len(block)
            self.size += size
            self._entries.append(_FedSegment(self.steps, segment, size))
            self._changed.notify_all()

    def trim(self, steps: int) -> None:
        with self._changed:
            while self._entries and self._entries[0].end <= steps:
                self.size -= self._entries.popleft().size

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    def __call__(self, start: int, wait: bool = False) -> Iterator[Segment | None]:
        """The segments that reach past step ``start``. Unless it waits, None means "not yet"."""
        while True:
            with self._changed:
                while wait and not self.closed and self.steps <= start:
                    self._changed.wait()
                segment = None
                if self.steps > start:
                    index = bisect.bisect_right(self._entries, start, key=lambda entry: entry.end)
                    start, segment, _ = self._entries[index]
                elif self.closed:
                    return
            yield segment


class Feeder:
    """Checks batches, cuts them into minibatches, and deals those out to the sites."""

    def __init__(self, trainer: Trainer, batch_size: int, n_sites: int | None) -> None:
        self._trainer = copy.deepcopy(trainer)
        self._batch_size = batch_size
        self._n_sites = n_sites
        self._backlogs: list[Backlog] = []
        self._turn = 0
        self._shape: tuple[int, ...] | None = None  # of a row, once a batch has been accepted
        self._lock = threading.Lock()

    @property
    def full(self) -> bool:
        return sum(backlog.size for backlog in self._backlogs) > _MOST_BYTES

    @property
    def steps(self) -> list[int]:
        """How many minibatches each site has been given."""
        return [backlog.steps for backlog in self._backlogs]

    def n_sites(self, start: Commit) -> int | None:
        return len(start.marks) or self._n_sites

    def open(self, default_sites: int, start: Commit) -> list[SiteSpec]:
        sites = range(self.n_sites(start) or default_sites)
        self._backlogs = [Backlog(start.marks.get(site, Mark()).steps) for site in sites]
        return [SiteSpec(site, PushedFeed(log)) for site, log in enumerate(self._backlogs)]

    def add(self, batch: Any, site: int | None) -> None:
        k = len(self._backlogs)
        if site is not None and site not in range(k):
            raise ValueError(f"site must be from 0 to {k - 1}, or None; got {site!r}")
        with self._lock:
            if self._backlogs[0].closed:
                raise RuntimeError("the run has been stopped or has ended, and takes no more rows")
            for block in self._blocks(batch, k if site is None else 1):
                self._backlogs[self._turn % k if site is None else site].add(block)
                self._turn += site is None

    def trim(self, commit: Commit) -> None:
        for site, backlog in enumerate(self._backlogs):
            if site in commit.marks:
                backlog.trim(commit.marks[site].steps)

    def close(self) -> None:
        with self._lock:
            for backlog in self._backlogs:
                backlog.close()

    def _blocks(self, batch: Any, most: int) -> list[Block]:
        """Check a batch, and cut it into at most this many blocks. An error spares the run."""
        # A trainer remembers the columns of its first batch, which may yet be refused.
        trainer = copy.deepcopy(self._trainer) if self._shape is None else self._trainer
        data, n_rows = trainer.prepare(batch)
        if isinstance(data, tuple) and len(data) in (2, 3) and all(map(_is_array, data)):
            if any(len(column) != n_rows for column in data):
                raise BatchError(f"the arrays' lengths differ: {[len(column) for column in data]}")
            data = Rows(*map(np.asarray, data))
        if not isinstance(data, Rows):
            self._shape = self._shape or ()
            return [Block(copy.deepcopy(data), np.array([0, n_rows]))]
        if not n_rows:
            return []
        if data.X.dtype.kind == "f":
            check_finite(data.X, "X")
        if self._shape and data.X.shape[1:] != self._shape:
            raise BatchError(f"a row of X has the shape {data.X.shape[1:]}, not {self._shape}")
        self._trainer, self._shape = trainer, data.X.shape[1:]
        # A last row joins the minibatch before it, since batch normalisation can't train on one.
        last = n_rows - (n_rows > 1 and self._batch_size > 1)
        bounds = np.append(np.arange(0, last, self._batch_size), n_rows)
        each = -(-(len(bounds) - 1) // most)
        cuts = (bounds[first : first + each + 1] for first in range(0, len(bounds) - 1, each))
        return [Block(copy.deepcopy(data[cut[0] : cut[-1]]), cut - cut[0]) for cut in cuts]


def _is_array(column: Any) -> bool:
    """NumPy's, pandas' or torch's, if it is in main memory."""
    in_memory = str(getattr(column, "device", "cpu")) == "cpu"
    return hasattr(column, "__array__") and bool(getattr(column, "shape", ())) and in_memory
