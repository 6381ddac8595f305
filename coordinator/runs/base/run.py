"""The handle on a run."""

from __future__ import annotations

import dataclasses
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from ....workers.sites.feeds import Source
from .errors import RunError
from .feeder import Feeder, FeederClosed
from .journal import RunSnapshot
from .live_model import LiveModel
from .plan import RunPlan
from .report import HISTORY, Progress, Report, RoundSummary


class Run(ABC):
    """A run in progress, or one that has ended. Leaving a ``with`` block closes it."""

    _summaries: Summaries

    def __init__(self, plan: RunPlan, feeder: Feeder | None) -> None:
        self._id, self._about = plan.id, plan.about
        self._budget, self._short_start = plan.rules.budget, plan.trainer.short_start
        self._feeder, self._is_loop = feeder, plan.trainer.is_loop
        self._warned = False
        self._live: LiveModel | None = None
        self._live_lock = threading.Lock()

    @property
    def id(self) -> str:
        """The prefix of the run's topics."""
        return self._id

    @property
    def about(self) -> Mapping[str, Any] | None:
        """What the command that started the run keeps with it."""
        return self._about

    @property
    @abstractmethod
    def progress(self) -> Progress:
        """The latest figures. It is cheap, and any thread may ask."""

    @property
    @abstractmethod
    def report(self) -> Report:
        """The run so far, or all of it once it has ended."""

    @abstractmethod
    def rounds(self) -> Iterator[RoundSummary]:
        """Each round's summary once it is committed, until the run ends. Raises if it fails."""

    def feed(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, site: int | None = None
    ) -> None:
        """Give rows to a run that has no sources: to one site, or dealt out among all.

        The rows are copied. A bad batch raises here, and the run goes on without it. The call
        waits only when the sites have fallen far behind. A single row may be a dict or a flat
        array, with a plain ``y``. Single rows are gathered into minibatches, for 50 ms at most.
        """
        if self._feeder is None:
            raise RuntimeError("only a run started without sources can be fed, by its own client")
        try:
            self._feeder.add(X, y, sample_weight, site)
        except FeederClosed:
            with suppress(TimeoutError):
                self._wait(0)  # if the run has failed, this says why
            raise
        if self._feeder.full:
            self.sync()

    def sync(self) -> None:
        """Close the round, and wait until E holds all that the sites had learnt, or been fed."""
        self._sync(self._feeder.flush() if self._feeder else ())
        if self._feeder:
            self._feeder.trim(self._snapshot().commit)

    def stop(self) -> None:
        """Ask for a last round, which collects every drift. `result` waits for it."""
        if self._feeder:
            self._feeder.close()  # the sites finish what they were fed, and run out of data
            self._feeder.flush()  # which says if any row was lost
        else:
            self._stop()

    def add_site(self, source: Source) -> int:
        """Add a site, which takes part from the next round. Returns its number once it is in."""
        if self._is_loop:
            raise RuntimeError("a loop's sites have divided their data, so none can be added")
        return self._add_site(source)

    @abstractmethod
    def remove_site(self, site: int) -> None:
        """End the round, and let the site go. Returns once its drift is in E."""

    @abstractmethod
    def close(self) -> None:
        """End the run without a last round, if it still runs, and free what it holds.

        For a detached or attached run, this only stops listening.
        """

    def state(self) -> np.ndarray:
        """E, as a flat array."""
        return estimate_of(self._snapshot()).copy()

    def model(self) -> Any:
        """A copy of the learner, holding E."""
        return self._model_of(self._snapshot())

    def live_model(self) -> LiveModel:
        """A predictor that follows E as rounds are committed, and that any thread may use."""
        if self._is_loop:
            raise RuntimeError("a loop's model is a state dict, which can't predict: use model()")
        with self._live_lock:
            if self._live is None:
                self._live = LiveModel(self._snapshot(), self._model_of)
                self._live._follow(self._snapshot())  # the run may have ended meanwhile
            return self._live

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the run to end, and return the learner holding the final E."""
        self._wait(timeout)
        snapshot = self._snapshot()
        if not self._warned:
            self._warned = True
            snapshot.warn_if_unhealthy(self._budget, self._short_start)
        return self._model_of(snapshot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        progress = self.progress
        return f"<Run {self.id}: {progress.rounds} rounds, {progress.rows} rows>"

    @abstractmethod
    def _sync(self, steps: Sequence[int]) -> None:
        """Close a round once site i has taken ``steps[i]`` steps, and wait for that."""

    @abstractmethod
    def _stop(self) -> None: ...

    @abstractmethod
    def _add_site(self, source: Source) -> int: ...

    @abstractmethod
    def _snapshot(self) -> RunSnapshot:
        """The latest closed round."""

    @abstractmethod
    def _wait(self, timeout: float | None) -> None:
        """Return when the run has ended well; raise its error, or TimeoutError."""

    @abstractmethod
    def _model_of(self, snapshot: RunSnapshot) -> Any:
        """A copy of the learner that holds the snapshot's E."""


def estimate_of(snapshot: RunSnapshot) -> np.ndarray:
    if snapshot.commit.estimate is None:
        raise RunError(
            "there is no model, as no site has had a batch to train on; sync() waits for one"
        )
    return snapshot.commit.estimate


class Summaries:
    """The latest rounds' summaries, which any number of readers follow at their own speed."""

    def __init__(self, after: int, earlier: Sequence[RoundSummary] = ()) -> None:
        self._after = after
        self._latest: deque[RoundSummary] = deque(earlier, HISTORY)
        self._added = 0
        self._lock = threading.Lock()

    def add(self, summary: RoundSummary) -> None:
        with self._lock:
            self._latest.append(summary)
            self._added += 1

    def latest(self) -> list[RoundSummary]:
        with self._lock:
            return list(self._latest)

    def newest(self) -> RoundSummary | None:
        with self._lock:
            return self._latest[-1] if self._latest else None

    def follow(self, wait: Callable[[Callable[[], bool]], None]) -> Iterator[RoundSummary]:
        """Each summary as it comes. ``wait(test)`` returns when that holds, or the run ends."""
        taken, last_round = 0, self._after

        def more() -> bool:
            return self._added > taken

        while True:
            wait(more)
            with self._lock:
                if not more():
                    return
                behind = min(self._added - taken, len(self._latest))
                summary, taken = self._latest[-behind], self._added - behind + 1
            missed, last_round = summary.round - last_round - 1, summary.round
            yield dataclasses.replace(summary, missed=missed) if missed > 0 else summary
