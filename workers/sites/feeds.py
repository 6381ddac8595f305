"""Feeds: a site's data as minibatches, readable from any position."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from ...common.children import allow_data_loader_workers
from ...protocol.messages import Position
from ..models import BatchError, Block, Rows, Share, unpack_batch
from .shuffle import PartLoader, Prepare, pieces

#: Called on the site's worker. If it accepts ``start=n``, it yields from its n-th batch on.
Source = Callable[..., Iterable[Any]]


@dataclass(frozen=True)
class Segment:
    """A block with its position in the feed. The last number of a position counts minibatches."""

    block: Block
    origin: Position
    #: Whether the feed is known to end with it.
    last: bool = False
    #: Whether its rows were trained on in an earlier pass, so that they can't test the model.
    repeated: bool = False
    #: Whether its rows are this site's turn of a stream that is dealt out to all.
    dealt: bool = False

    def position(self, minibatches: int) -> Position:
        return (*self.origin[:-1], self.origin[-1] + minibatches)


class Feed(Protocol):
    """A site's data. It must pickle."""

    @property
    def live(self) -> bool:
        """Whether data may be long in coming, so that a site without any counts as idle."""

    @property
    def replayable(self) -> bool:
        """Whether `segments` can start anywhere but at the beginning."""

    def segments(self, position: Position, prepare: Prepare) -> Iterator[Segment | None]:
        """Everything after ``position``. None means that there is nothing just now."""


@dataclass(frozen=True)
class ShareFeed:
    """A share's n rows in ``steps`` minibatches a pass: the j-th starts at row ⌊j·n/steps⌋.

    Every site takes the same number of steps, so all end together, and each row weighs the same.
    The order of the rows depends only on ``seed``, ``site`` and the pass.
    """

    share: Share
    steps: int
    passes: int
    #: None leaves the rows in order.
    seed: int | None
    site: int
    live = False
    replayable = True

    def segments(self, position: Position, prepare: Prepare) -> Iterator[Segment]:
        first_pass, step = position or (0, 0)
        load = PartLoader(prepare, self.share.cache_bytes if self.passes > 1 else 0)
        for number in range(first_pass, self.passes if self.share.n_rows else 0):
            try:
                for block in self._blocks(number, step, load):
                    last = number + 1 == self.passes and step + len(block) == self.steps
                    yield Segment(block, (number, step), last, repeated=number > 0)
                    step += len(block)
            except BatchError as error:
                raise BatchError(f"in the rows read at batch {step}: {error}") from error
            step = 0

    def _blocks(self, number: int, step: int, load: PartLoader) -> Iterator[Block]:
        """Pass ``number`` from minibatch ``step`` on, with a block for each piece of the share."""
        n, steps = self.share.n_rows, self.steps
        entropy = None if self.seed is None else (self.seed, self.site, number)
        begun: list[Rows] = []  # a minibatch that straddles pieces
        end = 0
        for size, load_piece in pieces(self.share, entropy, load):
            offset, end = end, end + size
            if end <= step * n // steps:
                continue
            rows, order = load_piece()
            if begun:
                stop = (step + 1) * n // steps
                begun.append(rows.between(0, stop - offset, order))
                if stop > end:
                    continue
                joined, begun = Rows.join(begun), []
                yield Block(joined, np.array([0, len(joined)]))
                step += 1
            # The minibatches before ``reach`` end within the piece.
            reach = min(steps, ((end + 1) * steps - 1) // n)
            if reach > step:
                yield Block(rows, np.arange(step, reach + 1) * n // steps - offset, order)
                step = reach
            if (start := step * n // steps) < end:
                begun = [rows.between(start - offset, size, order)]


@dataclass(frozen=True)
class SourceFeed:
    """A user's source. Each of its batches is one minibatch."""

    source: Source
    passes: int = 1
    live = True

    @property
    def replayable(self) -> bool:
        """Whether it has a parameter ``start`` that its user hasn't put to another use."""
        try:
            start = inspect.signature(self.source).parameters.get("start")
        except ValueError:  # a built-in with no signature
            return False
        bound = isinstance(self.source, partial) and "start" in self.source.keywords
        return start is not None and not bound and start.default in (0, None, start.empty)

    def segments(self, position: Position, prepare: Prepare) -> Iterator[Segment]:
        first_pass, start = position or (0, 0)
        for number in range(first_pass, self.passes):
            batches = self.source(start=start) if self.replayable else self.source()
            if not hasattr(batches, "__iter__") and not hasattr(batches, "__getitem__"):
                raise TypeError(
                    f"a source must return an iterable of batches, not {type(batches).__name__}"
                )
            for index, batch in enumerate(batches, start):
                try:
                    data, n_rows = prepare(_copy_arrays(batch))
                except BatchError as error:
                    raise BatchError(f"batch {index}: {error}") from error
                block = Block(data, np.array([0, n_rows]))
                yield Segment(block, (number, index), repeated=number > 0)
            start = 0


@dataclass(frozen=True)
class PushedFeed:
    """Segments that the client has prepared. ``read(n)`` gives those that reach past step n."""

    read: Callable[[int], Iterator[Segment | None]]
    live = True
    replayable = True

    def segments(self, position: Position, prepare: Prepare) -> Iterator[Segment | None]:
        (start,) = position or (0,)
        for segment in self.read(start):
            if segment and segment.origin[0] < start:
                bounds = segment.block.bounds[start - segment.origin[0] :]
                segment = replace(segment, block=Block(segment.block.data, bounds), origin=(start,))
            yield segment


def is_data_loader(source: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(source, data.DataLoader)


def read_data_loader(loader: Iterable[Any]) -> Iterable[Any]:
    """One pass, as a source that can't replay: a DataLoader may shuffle anew every time."""
    allow_data_loader_workers()
    return loader


def read_first(feed: SourceFeed, rows: int) -> list[Any]:
    """A source's first batches of (X, y, …), as they are, until they hold this many rows."""

    def count(batch: Any) -> tuple[Any, int]:
        return batch, len(unpack_batch(batch)[1])

    batches = []
    for segment in feed.segments((), count):
        batches.append(segment.block.data)
        if (rows := rows - int(segment.block.bounds[-1])) <= 0:
            break
    return batches


def _copy_arrays(batch: Any) -> Any:
    """Copy a batch's arrays: it is read ahead, and its source may fill them again meanwhile."""

    def copied(item: Any) -> Any:
        return item.copy() if isinstance(item, np.ndarray) or sparse.issparse(item) else item

    if type(batch) is dict:
        return {key: copied(item) for key, item in batch.items()}
    return type(batch)(map(copied, batch)) if type(batch) in (tuple, list) else copied(batch)
