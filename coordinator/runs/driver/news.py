"""What a run tells its clients as it goes."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Client

from ....cluster.member import topic
from ....pubsub import Sub
from ....workers.sites.topics import NEWS, RESULTS
from ..base.report import RoundSummary


class RunNews:
    """A client's subscription to a run. One thread reads it, and any may close it.

    A round counts only once it is committed. Its E comes earlier, and is kept until then.
    """

    def __init__(self, run_id: str, client: Client, with_estimates: bool) -> None:
        names = [NEWS, RESULTS] if with_estimates else [NEWS]
        self._topics, self._client = [topic(run_id, name) for name in names], client
        #: By the round's number and time, since a new coordinator may repeat a number.
        self._estimates: dict[tuple[int, float], np.ndarray] = {}
        self._lock, self._closed = threading.Lock(), False
        self._sub = self._subscribe()

    def get(self, timeout: float) -> Any:
        """The next message, or TimeoutError. Committed rounds come as a list of summaries."""
        deadline = time.monotonic() + timeout
        while isinstance(message := self._sub.get(timeout), RoundSummary):
            if message.estimate is not None:
                self._estimates[message.round, message.seconds] = message.estimate
            if (timeout := deadline - time.monotonic()) <= 0:
                raise TimeoutError
        return message

    def with_estimate(self, committed: RoundSummary) -> RoundSummary:
        """The summary with its E, if that was published. Earlier rounds' are let go."""
        estimate = self._estimates.get((committed.round, committed.seconds))
        for key in [key for key in self._estimates if key[0] <= committed.round]:
            del self._estimates[key]
        return committed if estimate is None else replace(committed, estimate=estimate)

    def reopen(self) -> None:
        """Subscribe again, after `get` has raised ConnectionError."""
        with self._lock:
            if not self._closed:
                self._sub.close()
                self._sub = self._subscribe()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._sub.close()

    def _subscribe(self) -> Sub:
        return Sub(self._topics, client=self._client, lossy=True)
