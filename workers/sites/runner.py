"""Running a site, with no transport and no clock."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...protocol import messages as m
from ...protocol.rules import Rules
from ...protocol.site import Site, SitePhase
from ..models import BatchError, Trainer
from ..monitoring import Monitoring, SiteMonitor
from .feeds import Feed, Segment
from .site_clock import Activity, SiteClock

Segments = Iterator[Segment | None]

#: While a round lasts, a site tells its scores this often.
_SCORE_SECONDS = 1.0


@dataclass(frozen=True)
class SiteSpec:
    """All that it takes to start a site anywhere."""

    site: int
    feed: Feed
    name: str | None = None
    #: The worker to start on, if it matters.
    worker: str | None = None

    def __str__(self) -> str:
        return f"site {self.site}" + (f" ({self.name})" if self.name else "")


def _raise(error: Exception) -> None:
    raise error


class Runner:
    """Joins a site's state machine, trainer and feed, for the Dask task and the simulator alike.

    ``read`` wraps the feed's iterator, for instance to read it ahead. If ``on_feed_error``
    returns, the site goes on without data, so that what it has learnt can still be collected.
    ``on_trained`` is called between training and whatever that leads the site to send.
    """

    def __init__(
        self,
        spec: SiteSpec,
        incarnation: int,
        rules: Rules,
        trainer: Trainer,
        read: Callable[[Segments], Segments] = iter,
        on_feed_error: Callable[[Exception], None] = _raise,
        on_trained: Callable[[], None] = lambda: None,
        monitoring: Monitoring | None = None,
    ) -> None:
        self.spec = spec
        self.trainer = trainer
        self._monitor = monitor = SiteMonitor(monitoring, trainer) if monitoring else None
        self.machine = Site(spec.site, incarnation, rules, trainer, spec.feed.replayable, monitor)
        #: When `tell_scores` next has something to do.
        self.scores_due = math.inf
        #: Whether the last `work` found that the feed had nothing ready.
        self.starved = False
        self.clock = SiteClock()
        self._read = read
        self._on_feed_error, self._on_trained = on_feed_error, on_trained
        self._segments: Segments | None = None
        self._segment: Segment | None = None
        self._index = 0  # the next minibatch of the segment
        self._owes_offer = self._drained = False
        self._holds_start = False  # whether this round's E has no rows in it

    @property
    def stopped(self) -> bool:
        return self.machine.phase is SitePhase.STOPPED

    @property
    def has_work(self) -> bool:
        """Whether `work` can do anything, given data."""
        if self._segments is None or self.stopped or self.machine.status is m.Status.DONE:
            return False
        return self._segment is None or self._owes_offer or self.machine.allowance > 0

    @property
    def will_use_trainer(self) -> bool:
        """Whether `work` will train or make an offer, and not fetch data."""
        return self.has_work and self._segment is not None

    @property
    def will_train(self) -> bool:
        return self.will_use_trainer and not self._owes_offer

    @property
    def pause(self) -> Activity:
        """What the site is doing whenever it isn't training."""
        if self.machine.status is m.Status.DONE:
            return Activity.ABSENT
        return Activity.STARVED if self.starved else Activity.WAITING

    def receive(self, order: m.Order) -> list[m.Notice]:
        machine, mark = self.machine, self.machine.mark
        was_joining = machine.phase is SitePhase.JOINING
        notices = machine.receive(order)
        if isinstance(order, m.Admit) and machine.phase is SitePhase.ADMITTED:
            if order.finished:
                self.close()
                self._segments = None
            elif self._segments is None or machine.mark != mark:
                self.trainer.start_at(machine.mark.steps)
                self._open(machine.mark.position)
            self._owes_offer = order.wants_offer and not self._holds_start
            if order.wants_offer and self._holds_start:
                # The offer goes first, or a site that is out of data would seem to have had none.
                notices = machine.offer(machine.zone.estimate) + notices
        elif isinstance(order, m.Initialize) and order.epoch == machine.epoch and not was_joining:
            self._owes_offer, self._holds_start = False, not order.rows
        elif (
            isinstance(order, m.Drain)
            and self._segments
            and not machine.replayable
            and not self._drained
        ):
            self._drained = True
            self._segments, self.starved = iter(self.close()), False
        return notices

    def tell_scores(self, now: float) -> list[m.Notice]:
        """Send the scores that have waited long for a drift to take them along."""
        if not (self._monitor and self._monitor.has_news):
            self.scores_due = math.inf
        elif self.scores_due == math.inf:
            self.scores_due = now + _SCORE_SECONDS
        elif now >= self.scores_due:
            self.scores_due = math.inf
            return self.machine.scored(self._monitor.peek())
        return []

    def work(self, most: int = sys.maxsize) -> list[m.Notice]:
        """Fetch data if there is none at hand, or else train for a moment."""
        machine = self.machine
        if self._segment is None:
            return self._fetch()
        if self._owes_offer:
            self._owes_offer = False
            state = self.trainer.initial_state(self._segment.block.data)
            return [] if state is None else machine.offer(state)
        segment, start = self._segment, self._index
        block = segment.block
        stop = min(len(block), start + min(most, machine.allowance))
        try:
            if self._monitor and not segment.repeated:
                rows, self._monitor.is_dealt = machine.mark.rows, segment.dealt
                trained = self._monitor.train(block, start, stop, machine.phi_limit, rows)
            else:
                trained = self.trainer.train(block, start, stop, machine.phi_limit)
        except BatchError as error:
            raise BatchError(f"batch {segment.position(error.index)[-1]}: {error}") from error
        self._on_trained()
        self._index = stop = start + trained.steps
        mark = m.Mark(
            segment.position(stop),
            machine.mark.steps + trained.steps,
            machine.mark.rows + block.rows_between(start, stop),
        )
        if stop == len(block) or trained.last:
            self._segment = None
        done = trained.last or (segment.last and self._segment is None)
        return machine.trained(mark, trained.phi, trained.loss, trained.loss_weight, done)

    def close(self) -> list[Segment]:
        """Stop reading. Returns what was read ahead."""
        close = getattr(self._segments, "close", None)
        return (close and close()) or []

    def _open(self, position: m.Position) -> None:
        self.close()
        self._segments = self._read(self.spec.feed.segments(position, self.trainer.prepare))
        self._segment, self.starved = None, False

    def _fetch(self) -> list[m.Notice]:
        assert self._segments is not None
        try:
            self._segment, self._index = next(self._segments), 0
        except StopIteration:
            self.starved = False
            return self.machine.set_status(m.Status.DONE)
        except Exception as error:
            self._on_feed_error(error)
            self._segments = itertools.repeat(None)
        self.starved = self._segment is None
        return [] if self.starved else self.machine.set_status(m.Status.ACTIVE)
