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
from .gathering import Gathered, as_batch, only_row

#: With more than this waiting to get into E, `Run.feed` waits.
_MOST_BYTES = 32 << 20
#: What a block costs beside its rows.
_BLOCK_BYTES = 2048
#: Single rows wait until there are about so many, or for so long.
_GATHERED_ROWS, _DELAY_SECONDS = 8192, 0.05


class _FedSegment(NamedTuple):
    end: int  # the site's steps after it
    segment: Segment
    size: int


class Backlog:
    """The blocks that one site was fed, and that aren't in E yet. Any thread may use it."""

    def __init__(self, start: Mark) -> None:
        self.steps, self.rows, self.size = start.steps, start.rows, 0
        self.closed = False
        self._entries: deque[_FedSegment] = deque()
        self._changed = threading.Condition()

    def add(self, block: Block, dealt: bool) -> None:
        data = block.data
        size = _BLOCK_BYTES + (data.nbytes if isinstance(data, Rows) else len(pickle.dumps(data)))
        with self._changed:
            segment = Segment(block, (self.steps,), dealt=dealt)
            self.steps += len(block)
            self.rows += block.rows_between(0, len(block))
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


class FeederClosed(RuntimeError):
    """The run takes no more rows."""


class Feeder:
    """Checks batches, cuts them into minibatches, and deals those out to the sites in turn.

    Single rows wait until there are many, or until `flush`. With ``has_timer`` they also go once
    the first has waited for `_DELAY_SECONDS`. A simulated run has none, so that it is reproducible.
    """

    def __init__(
        self, trainer: Trainer, batch_size: int, n_sites: int | None, has_timer: bool
    ) -> None:
        #: Whether so much is waiting to get into E that `Run.feed` should wait too.
        self.full = False
        self._trainer = copy.deepcopy(trainer)
        self._batch_size = batch_size
        self._most_gathered = max(1, _GATHERED_ROWS // batch_size) * batch_size
        self._n_sites, self._has_timer = n_sites, has_timer
        self._backlogs: list[Backlog] = []
        self._gathered: dict[int | None, Gathered] = {}
        self._timer: threading.Timer | None = None
        self._failure: Exception | None = None  # of the timer
        self._shape: tuple[int, ...] | None = None  # of a row, once a batch has been accepted
        self._lock = threading.Lock()

    def n_sites(self, start: Commit) -> int | None:
        return len(start.marks) or self._n_sites

    def open(self, default_sites: int, start: Commit) -> list[SiteSpec]:
        sites = range(self.n_sites(start) or default_sites)
        self._backlogs = [Backlog(start.marks.get(site, Mark())) for site in sites]
        return [SiteSpec(site, PushedFeed(log)) for site, log in enumerate(self._backlogs)]

    def add(self, X: Any, y: Any, weight: Any, site: int | None) -> None:
        """An error spares the run."""
        if site is not None and site not in range(k := len(self._backlogs)):
            raise ValueError(f"site must be from 0 to {k - 1}, or None; got {site!r}")
        with self._lock:
            gathered = self._gathered.get(site)
            row = gathered and weight is None and only_row(X, y)
            if gathered and row and gathered.add_plain(*row):
                self._note_gathered(gathered, site)
                return
            if self._backlogs[0].closed:
                raise FeederClosed("the run has been stopped or has ended, and takes no more rows")
            data, n_rows = self._prepare(as_batch(X, y, weight, self._trainer.path == "learn"))
            if n_rows == 1 and isinstance(data, Rows) and data.X.ndim > 1:
                gathered = self._gathered[site] = gathered or Gathered(self._trainer, data.X.dtype)
                if not gathered.suits(data):
                    self._flush()
                gathered.add_prepared(copy.deepcopy(data))
                self._note_gathered(gathered, site)
            else:
                self._flush()
                self._deal(data, n_rows, site)

    def flush(self) -> list[int]:
        """Deal out the rows that wait. Returns how many minibatches each site has been given."""
        with self._lock:
            self._flush()
            if failure := self._failure:
                self._failure = None
                raise RuntimeError(f"some single rows were lost: {failure}") from failure
            return [backlog.steps for backlog in self._backlogs]

    def trim(self, commit: Commit) -> None:
        with self._lock:
            for site, backlog in enumerate(self._backlogs):
                if site in commit.marks:
                    backlog.trim(commit.marks[site].steps)
            self._measure()

    def close(self) -> None:
        """Deal out the rows that wait, and take no more."""
        with self._lock:
            try:
                self._flush()
            finally:
                self._gathered.clear()
                for backlog in self._backlogs:
                    backlog.close()

    def _note_gathered(self, gathered: Gathered, site: int | None) -> None:
        if gathered.count >= self._most_gathered:
            self._deal(gathered.take(), self._most_gathered, site)
        elif self._timer is None and self._has_timer:
            self._timer = threading.Timer(_DELAY_SECONDS, self._flush_on_timer)
            self._timer.name, self._timer.daemon = "driftsync-feed", True
            self._timer.start()

    def _flush_on_timer(self) -> None:
        with self._lock:
            try:
                self._flush()
            except Exception as error:
                self._failure = error

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for site, gathered in self._gathered.items():
            if n_rows := gathered.count:
                self._deal(gathered.take(), n_rows, site)

    def _prepare(self, batch: Any) -> tuple[Any, int]:
        # A trainer remembers the columns of its first batch, which may yet be refused.
        trainer = copy.deepcopy(self._trainer) if self._shape is None else self._trainer
        data, n_rows = trainer.prepare(batch)
        if isinstance(data, tuple) and len(data) in (2, 3) and all(map(_is_array, data)):
            if any(len(column) != n_rows for column in data):
                raise BatchError(f"the arrays' lengths differ: {[len(column) for column in data]}")
            data = Rows(*map(np.asarray, data))
        if not isinstance(data, Rows):
            self._shape = self._shape or ()
        elif n_rows:
            if data.X.dtype.kind == "f":
                check_finite(data.X, "X")
            if self._shape and data.X.shape[1:] != self._shape:
                raise BatchError(f"a row of X has the shape {data.X.shape[1:]}, not {self._shape}")
            self._trainer, self._shape = trainer, data.X.shape[1:]
        return data, n_rows

    def _deal(self, data: Any, n_rows: int, site: int | None) -> None:
        """Give each site every k-th minibatch, so that all of them see a change at once."""
        backlogs = self._backlogs if site is None else [self._backlogs[site]]
        # In plain turns, the same site could get the short minibatch of every batch.
        backlogs, k = sorted(backlogs, key=lambda one: (one.rows, one.steps)), len(backlogs)
        if isinstance(data, Rows):
            # A last row joins the minibatch before it: batch normalisation can't train on one.
            last = n_rows - (n_rows > 1 and self._batch_size > 1)
            bounds = np.append(np.arange(0, last, self._batch_size), n_rows)
            starts, sizes = bounds[:-1], np.diff(bounds)
            for first in range(min(k, len(sizes))):
                block = _block_of(data, starts[first::k], sizes[first::k])
                backlogs[first].add(block, dealt=site is None)
        else:
            backlogs[0].add(Block(copy.deepcopy(data), np.array([0, n_rows])), dealt=site is None)
        self._measure()

    def _measure(self) -> None:
        self.full = sum(backlog.size for backlog in self._backlogs) > _MOST_BYTES


def _block_of(rows: Rows, starts: np.ndarray, sizes: np.ndarray) -> Block:
    """A copy of the minibatches that start at these rows."""
    bounds = np.append(0, np.cumsum(sizes))
    return Block(rows[np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1])], bounds)


def _is_array(column: Any) -> bool:
    """NumPy's, pandas' or torch's, if it is in main memory."""
    in_memory = str(getattr(column, "device", "cpu")) == "cpu"
    return hasattr(column, "__array__") and bool(getattr(column, "shape", ())) and in_memory
