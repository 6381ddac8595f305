"""The coordinator as a Dask task."""

from __future__ import annotations

import dataclasses
import pickle
import sys
import time
from collections import deque
from typing import Any, NamedTuple

from ....protocol import messages as m
from ....protocol import wire
from ....protocol.coordinator import Coordinator, Output, Phase, RoundClosed
from ....protocol.roster import Commit
from ....protocol.rules import Rules
from ....pubsub import Pub
from ....workers.sites.contact import NEWS, ORDERS, RESULTS, Post, take_post
from ..base.checkpoint import Checkpointer
from ..base.journal import RunSnapshot, Totals
from ..base.report import HISTORY, LostSite, RoundSummary
from .watch import Watch

_TO_CLIENTS = (RESULTS, NEWS)
_FIGURES = ("rows", "rounds", "bytes", "seconds")
_NEWS_SECONDS = 0.1
#: Commits go to the scheduler about this often, and take at most a twentieth of the time.
_COMMIT_SECONDS = 0.5


class CoordinatorPlan(NamedTuple):
    """The coordinator's part of a plan. It has no model, so its worker imports none."""

    rules: Rules
    weights: int | None
    publish_estimate: bool
    #: Only for a detached run, whose client may be gone.
    checkpointer: Checkpointer | None
    #: The coordinator's restarts before the checkpoint that the run resumes from.
    earlier_restarts: int


def coordinate(run_id: str) -> None:
    take_post(run_id, None, (*m.NOTICE_TOPICS, ORDERS), lambda *given: _Driver(*given).run())


class _Driver:
    """Joins the state machine to the topics, the clock and the registry."""

    def __init__(self, post: Post, welcome: dict[str, Any]) -> None:
        self._post = post
        self._pubs: dict[str, Pub] = {}
        self._brief: CoordinatorPlan = pickle.loads(welcome["brief"])
        start: RunSnapshot = pickle.loads(welcome["snapshot"])
        self._totals, self._bytes_before = start.totals, start.totals.bytes
        self._totals.coordinator_restarts = self._brief.earlier_restarts + post.incarnation - 1
        self._orders: dict[str, Any] | None = welcome["orders"]  # those not yet obeyed
        self._names: dict[int, str] = dict(welcome["orders"]["names"])
        self._machine = Coordinator(
            self._brief.rules, self._names, start.commit, post.incarnation, self._brief.weights
        )
        self._watch = Watch(self._brief.rules.site_timeout)
        self._began = time.monotonic() - start.totals.seconds
        self._news_at = self._commit_at = self._checkpoint_at = 0.0
        self._history: deque[RoundSummary] = deque(map(pickle.loads, welcome["history"]), HISTORY)
        self._uncommitted = 0  # rounds at the end of the history
        self._committed = start.commit
        self._saved_round = -1
        self._lost = start.lost_sites
        self._told: tuple[Any, ...] = ()
        self._saves_asked = 0
        self._dismissed = False

    def run(self) -> None:
        machine = self._machine
        for name in (*m.BROADCAST_TOPICS, RESULTS):
            self._pub(name)
        self._act(machine.tick(self._now()) + machine.start())
        while machine.phase is not Phase.FINISHED and not self._dismissed:
            now = self._now()
            if self._orders:
                self._obey(self._orders)
            elif now >= self._commit_at or self._told != self._awaited():
                self._commit(machine.commit)
            elif now >= self._news_at:
                self._news_at = now + _NEWS_SECONDS
                self._post.put(self._pub(NEWS), self._tally().progress(machine))
            else:
                self._listen(min(machine.deadline, self._commit_at, self._news_at) - now)
        if not self._dismissed:
            self._commit(machine.commit, final=True)

    def _listen(self, timeout: float) -> None:
        data = self._post.get(max(0.0, timeout))
        self._act(self._machine.tick(self._now()))
        if data == b"":  # from the registry
            self._commit_at = 0.0
        elif data:
            self._totals.messages += 1
            notice = wire.decode(data)
            if seconds := self._watch.hear(notice):
                name = self._names.get(notice.site)
                text = f"{name} is slow: {seconds:.0f} s so far on one minibatch, or on loading it"
                self._post.put(self._pub(NEWS), text.encode())
            if self._brief.rules.budget and isinstance(notice, m.Xs):
                self._machine.bytes_spent = self._tally().bytes
            self._act(self._machine.receive(notice))

    def _act(self, outputs: list[Output]) -> None:
        summaries = []
        for output in outputs:
            if self._dismissed:
                return
            if isinstance(output, RoundClosed):
                summaries.append(self._tally().record(output, self._brief.publish_estimate))
                self._history.append(dataclasses.replace(summaries[-1], estimate=None))
                self._uncommitted += 1
                if self._machine.needs_every_commit:
                    self._commit(output.commit, whole=False)
            elif not isinstance(output, m.Stop):  # the registry says that, after the last commit
                pub = self._pub(m.topic_of(output))
                self._post.put(pub, wire.encode(output))
                self._totals.messages += len(pub.subscribers)
        for summary in summaries:  # after the orders, since the sites are waiting for those
            self._post.put(self._pub(RESULTS), summary)

    def _commit(self, commit: Commit, *, final: bool = False, whole: bool = True) -> None:
        """Leave a closed round with the registry, and take its orders.

        Unless it is ``whole``, the machine is already past it, and no ticket is served.
        """
        machine, began, before = self._machine, self._now(), self._committed
        snapshot = RunSnapshot(commit, self._tally(), self._lost)
        changed = (
            final
            or (not self._told and machine.epoch > 1)  # the totals count this restart
            or commit.estimate is not before.estimate
            or (commit.marks, commit.left) != (before.marks, before.left)
        )
        checkpointer = self._brief.checkpointer
        recent = list(self._history)[len(self._history) - min(self._uncommitted, HISTORY) :]
        if checkpointer and final:
            checkpointer.save(snapshot, self._history)
        if whole or not self._told:
            self._told = self._awaited() if whole else (0, 0)
        self._orders = self._post.ask(
            "commit",
            epoch=machine.epoch,
            snapshot=pickle.dumps(snapshot) if changed or recent else None,
            summaries=[pickle.dumps(summary) for summary in recent],
            served={"sync": self._told[0], "save": self._told[1]},
            figures={name: getattr(self._totals, name) for name in _FIGURES},
            steps=[(site, mark.steps) for site, mark in commit.marks.items()],
            present=machine.roster.present(),
            finished=sorted(commit.finished),
            silent=self._watch.silent(began, machine.roster.records),
            final=final,
        )
        self._committed, self._uncommitted, self._dismissed = commit, 0, self._orders is None
        if checkpointer and began >= self._checkpoint_at and not (final or self._dismissed):
            self._checkpoint_at = began + checkpointer.seconds
            if commit.round != self._saved_round:
                self._saved_round = commit.round
                checkpointer.save(snapshot, self._history)
        pause = min(_COMMIT_SECONDS, self._brief.rules.site_timeout / 4)
        self._commit_at = began + max(pause, min(10.0, 20 * (self._now() - began)))

    def _obey(self, orders: dict[str, Any]) -> None:
        machine, asked, self._orders = self._machine, orders["asked"], None
        self._names, self._saves_asked = dict(orders["names"]), asked.get("save", 0)
        self._lost = tuple(LostSite(*fields) for fields in orders["lost"])
        incarnations = dict(orders["incarnations"])
        self._watch.expect(incarnations)
        for site in self._names:
            self._act(machine.add(site))
            self._act(machine.lose(site, incarnations.get(site, sys.maxsize) - 1))
        for site in orders["leaving"]:
            self._act(machine.remove(site))
        self._act(machine.sync(asked.get("sync", 0), orders["steps"]))
        if asked.get("stop"):
            self._act(machine.stop())

    def _awaited(self) -> tuple[Any, ...]:
        """What clients may be waiting for, so that a change in it is committed at once."""
        machine = self._machine
        return machine.synced, self._saves_asked, machine.regroupings

    def _tally(self) -> Totals:
        sent = sum(pub.bytes_sent for name, pub in self._pubs.items() if name not in _TO_CLIENTS)
        self._totals.bytes = self._bytes_before + sent + self._post.sub.bytes_received
        self._totals.seconds = self._now()
        return self._totals

    def _pub(self, name: str) -> Pub:
        if name not in self._pubs:
            # Only a slow listener or a site that is out of the run can fall far enough behind to
            # miss anything, since no round goes on without its members.
            self._pubs[name] = self._post.publisher(name, lossy=True)
        return self._pubs[name]

    def _now(self) -> float:
        return time.monotonic() - self._began
