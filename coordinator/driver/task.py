"""The coordinator as a Dask task."""

from __future__ import annotations

import dataclasses
import pickle
import time
from contextlib import ExitStack
from typing import Any

from distributed import secede

from ...protocol import messages as m
from ...protocol import wire
from ...protocol.coordinator import Coordinator, Output, Phase, RoundClosed
from ...pubsub import Pub, Sub
from ...workers.learning.contact import NEWS, ORDERS, RESULTS, ask, failing_the_run, topic
from ..learning.blueprint import Blueprint
from ..learning.journal import Snapshot, Totals

_TO_CLIENTS = (RESULTS, NEWS)
_FIGURES = ("rows", "rounds", "bytes", "seconds")
_NEWS_SECONDS = 0.1
#: Commits go to the scheduler at most this often, and take at most a twentieth of the time.
_COMMIT_SECONDS = 0.5


def coordinate(run_id: str) -> None:
    secede()
    with Sub([topic(run_id, name) for name in (*m.NOTICE_TOPICS, ORDERS)]) as sub:
        if welcome := ask("check_in", run_id, site=None):
            with failing_the_run(run_id, None, welcome["incarnation"]), ExitStack() as stack:
                _Driver(run_id, welcome, sub, stack).run()


class _Driver:
    """Joins the state machine to the topics, the clock and the registry."""

    def __init__(self, run_id: str, welcome: dict[str, Any], sub: Sub, stack: ExitStack) -> None:
        self._run_id = run_id
        self._sub = sub
        self._stack = stack
        self._pubs: dict[str, Pub] = {}
        self._blueprint: Blueprint = pickle.loads(welcome["blueprint"])
        start: Snapshot = pickle.loads(welcome["snapshot"])
        self._totals, self._bytes_before = start.totals, start.totals.bytes
        self._machine = Coordinator(
            self._blueprint.rules,
            welcome["sites"],
            start.commit,
            welcome["incarnation"],
            self._blueprint.trainer.weights,
        )
        self._began = time.monotonic() - start.totals.seconds
        self._news_at = self._commit_at = 0.0
        self._summaries: list[bytes] = []  # of the rounds since the last commit
        self._has_estimate = start.commit.estimate is not None
        self._served = {"sync": 0, "save": 0}
        self._saves_asked = 0
        self._dismissed = False

    def run(self) -> None:
        machine = self._machine
        for name in (*m.BROADCAST_TOPICS, RESULTS):
            self._pub(name)
        self._act(machine.tick(self._now()) + machine.start())
        while machine.phase is not Phase.FINISHED and not self._dismissed:
            now = self._now()
            if now >= self._commit_at or self._served != self._servable():
                self._commit()
            elif now >= self._news_at:
                self._news_at = now + _NEWS_SECONDS
                self._pub(NEWS).put(self._tally().progress(machine))
            else:
                self._listen(min(machine.deadline, self._commit_at, self._news_at) - now)
        if not self._dismissed:
            self._commit()

    def _listen(self, timeout: float) -> None:
        try:
            data = self._sub.get(max(0.0, timeout))
        except TimeoutError:
            data = None
        self._act(self._machine.tick(self._now()))
        if data:
            self._totals.messages += 1
            self._act(self._machine.receive(wire.decode(data)))
        elif data is not None:
            self._commit_at = 0.0

    def _act(self, outputs: list[Output]) -> None:
        summaries = []
        for output in outputs:
            if isinstance(output, RoundClosed):
                summaries.append(self._tally().record(output, self._blueprint.publish_estimate))
                continue
            pub = self._pub(m.topic_of(output))
            pub.put(wire.encode(output))
            self._totals.messages += len(pub.subscribers)
        for summary in summaries:  # after the orders, since the sites are waiting for those
            self._pub(RESULTS).put(summary)
            self._summaries.append(pickle.dumps(dataclasses.replace(summary, estimate=None)))

    def _commit(self) -> None:
        """Leave the last closed round with the registry, and take its orders."""
        machine, began = self._machine, self._now()
        final = machine.phase is Phase.FINISHED
        snapshot = None
        if self._summaries or final or self._has_estimate != (machine.estimate is not None):
            self._has_estimate = machine.estimate is not None
            snapshot = pickle.dumps(Snapshot(machine.commit, self._tally()))
        summaries, self._summaries, self._served = self._summaries, [], self._servable()
        orders = ask(
            "commit",
            self._run_id,
            snapshot=snapshot,
            summaries=summaries,
            served=self._served,
            final=final,
            figures={name: getattr(self._totals, name) for name in _FIGURES},
        )
        self._commit_at = began + max(_COMMIT_SECONDS, 20 * (self._now() - began))
        if orders is None:
            self._dismissed = True
        elif not final:
            self._obey(orders)

    def _obey(self, orders: dict[str, Any]) -> None:
        asked = orders["asked"]
        self._saves_asked = asked.get("save", 0)
        self._act(self._machine.sync(asked.get("sync", 0), orders["steps"]))
        if asked.get("stop"):
            self._act(self._machine.stop())

    def _servable(self) -> dict[str, int]:
        """The tickets that a commit would serve now."""
        return {"sync": self._machine.synced, "save": self._saves_asked}

    def _tally(self) -> Totals:
        sent = sum(pub.bytes_sent for name, pub in self._pubs.items() if name not in _TO_CLIENTS)
        self._totals.bytes = self._bytes_before + sent + self._sub.bytes_received
        self._totals.seconds = self._now()
        return self._totals

    def _pub(self, name: str) -> Pub:
        if name not in self._pubs:
            # Only a slow listener or a site that is out of the run can fall far enough behind to
            # miss anything, since no round goes on without its members.
            pub = Pub(topic(self._run_id, name), lossy=True)
            self._pubs[name] = self._stack.enter_context(pub)
        return self._pubs[name]

    def _now(self) -> float:
        return time.monotonic() - self._began
