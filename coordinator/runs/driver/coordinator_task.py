"""The coordinator as a Dask task."""

from __future__ import annotations

import dataclasses
import pickle
import sys
import time
from collections import deque
from typing import NamedTuple

from ....cluster import parcels
from ....cluster.member import Member
from ....common.stash import Stash
from ....protocol import messages as m
from ....protocol import wire
from ....protocol.coordinator import Coordinator, Output, Phase, RoundClosed
from ....protocol.roster import Commit
from ....protocol.rules import Rules
from ....pubsub import Pub
from ....workers.monitoring import Scoring
from ....workers.sites.group_store import fetch_all
from ....workers.sites.sending import send
from ....workers.sites.topics import NEWS, REQUESTS, RESULTS
from ..base.checkpoint import Checkpointer, held_folder
from ..base.journal import RunSnapshot, Totals
from ..base.report import HISTORY, RoundSummary
from .group import LONGEST_COMMIT_PAUSE, CommitSummary, Requests, detached_holder
from .roll_call import RollCall

COORDINATOR_TOPICS = (*m.NOTICE_TOPICS, REQUESTS)
_TO_CLIENTS = (RESULTS, NEWS)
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
    scoring: Scoring | None


def _essentials(commit: Commit) -> tuple[object, ...]:
    """What tells a commit from the one before, without holding on to its E."""
    return commit.round, commit.estimate is None, commit.marks, commit.left


def coordinate(member: Member) -> None:
    _CoordinatorLoop(member).run()


class _CoordinatorLoop:
    """Joins the state machine to the topics, the clock and the run's group."""

    def __init__(self, member: Member) -> None:
        plan, record, requests = member.start_data
        epoch = member.task.incarnation
        self._member = member
        self._pubs: dict[str, Pub] = {}
        self._plan: CoordinatorPlan = pickle.loads(plan)
        if checkpointer := self._plan.checkpointer:
            holder = detached_holder(member.task.group)
            member.stack.enter_context(held_folder(checkpointer.folder, True, holder))
        start: RunSnapshot = parcels.unpack(record.snapshot, member.ask)
        self._totals, self._bytes_before = start.totals, start.totals.bytes
        restarts = epoch - 1 - member.task.moves
        self._totals.coordinator_restarts = self._plan.earlier_restarts + restarts
        self._requests: Requests | None = requests  # those not yet carried out
        self._names: dict[int, str] = requests.names
        self._machine = Coordinator(
            self._plan.rules, self._names, start.commit, epoch, self._plan.weights
        )
        self._roll_call = RollCall(self._plan.rules.site_timeout)
        self._began = time.monotonic() - start.totals.seconds
        self._news_at = self._commit_at = self._checkpoint_at = 0.0
        self._history: deque[RoundSummary] = deque(record.history, HISTORY)
        self._uncommitted = 0  # rounds at the end of the history
        self._unannounced: list[RoundSummary] = []  # committed ones
        self._committed = _essentials(start.commit)
        self._saved_round = -1
        self._attachments: dict[str, bytes] | None = None
        self._lost = start.lost_sites
        self._reported: tuple[int, ...] = ()  # `_awaited` at the last commit
        self._saves_asked = 0
        self._dismissed = False

    def run(self) -> None:
        machine = self._machine
        for name in (*m.BROADCAST_TOPICS, RESULTS):
            self._pub(name)
        self._act(machine.tick(self._now()) + machine.start())
        while machine.phase is not Phase.FINISHED and not self._dismissed:
            now = self._now()
            if self._requests:
                self._carry_out(self._requests)
            elif self._unannounced:
                self._announce()
            elif now >= self._commit_at or self._reported != self._awaited():
                self._commit(machine.commit)
            elif now >= self._news_at:
                self._news_at = now + _NEWS_SECONDS
                progress = self._tally().progress(machine, self._plan.scoring)
                self._member.put(self._pub(NEWS), progress)
            else:
                self._listen(min(machine.deadline, self._commit_at, self._news_at) - now)
        if not self._dismissed:
            self._commit(machine.commit, final=True)
            self._announce()

    def _announce(self) -> None:
        """Tell the run's clients of rounds that can no longer be rolled back."""
        summaries, self._unannounced = self._unannounced, []
        self._member.put(self._pub(NEWS), summaries)

    def _listen(self, timeout: float) -> None:
        data = self._member.get(max(0.0, timeout))
        self._act(self._machine.tick(self._now()))
        if data == b"":  # the group has new requests
            self._commit_at = 0.0
        elif data:
            self._totals.messages += 1
            notice, data = wire.decode(data), None
            if seconds := self._roll_call.hear(notice):
                name = self._names.get(notice.site)
                text = f"{name} is slow: {seconds:.0f} s so far on one minibatch, or on loading it"
                self._member.put(self._pub(NEWS), text.encode())
            if self._plan.rules.budget and isinstance(notice, m.Xs):
                self._machine.bytes_spent = self._tally().bytes
            self._act(self._machine.receive(notice))

    def _act(self, outputs: list[Output]) -> None:
        summaries = []
        for output in outputs:
            if self._dismissed:
                return
            if isinstance(output, RoundClosed):
                options = self._plan.publish_estimate, self._plan.scoring
                summaries.append(self._tally().record(output, *options))
                self._history.append(dataclasses.replace(summaries[-1], estimate=None))
                self._uncommitted += 1
                if self._machine.needs_every_commit:
                    self._commit(output.commit, whole=False)
                elif output.changes or self._uncommitted >= HISTORY // 2:
                    self._commit_at = 0.0  # an alarm mustn't wait, nor the history lose rounds
            elif not isinstance(output, m.Stop):  # the group says that, after the last commit
                pub = self._pub(m.topic_of(output))
                send(pub, output)
                self._totals.messages += len(pub.subscribers)
        for summary in summaries:  # after the orders, since the sites are waiting for those
            self._member.put(self._pub(RESULTS), summary)

    def _commit(self, commit: Commit, *, final: bool = False, whole: bool = True) -> None:
        """Leave a closed round with the group, and take its requests.

        Unless it is ``whole``, the machine is already past it, and no ticket is served.
        """
        machine, began = self._machine, self._now()
        snapshot = RunSnapshot(commit, self._tally(), self._lost)
        changed = (
            final
            or (not self._reported and machine.epoch > 1)  # the totals count this restart
            or _essentials(commit) != self._committed
        )
        checkpointer = self._plan.checkpointer
        recent = list(self._history)[len(self._history) - min(self._uncommitted, HISTORY) :]
        if checkpointer and final:
            self._save(checkpointer, snapshot)
        if whole or not self._reported:
            self._reported = self._awaited() if whole else (0, 0)
        totals = self._totals
        committed = CommitSummary(
            totals.rows,
            totals.rounds,
            totals.bytes,
            totals.seconds,
            steps={site: mark.steps for site, mark in commit.marks.items()},
            present=machine.roster.present(),
            finished=sorted(commit.finished),
            served={"sync": self._reported[0], "save": self._reported[1]},
        )
        self._requests = self._member.ask(
            "commit",
            self._member.task,
            committed,
            parcels.send(Stash.of(snapshot), self._member.ask) if changed or recent else None,
            recent,
            silent=self._roll_call.silent(began, machine.roster.records),
            final=final,
        )
        self._committed, self._uncommitted = _essentials(commit), 0
        self._dismissed = self._requests is None
        self._unannounced += [] if self._dismissed else recent
        if checkpointer and began >= self._checkpoint_at and not (final or self._dismissed):
            self._checkpoint_at = began + checkpointer.seconds
            if commit.round != self._saved_round:
                self._saved_round = commit.round
                self._save(checkpointer, snapshot)
        pause = min(_COMMIT_SECONDS, self._plan.rules.site_timeout / 4)
        self._commit_at = began + max(pause, min(LONGEST_COMMIT_PAUSE, 20 * (self._now() - began)))

    def _save(self, checkpointer: Checkpointer, snapshot: RunSnapshot) -> None:
        if self._attachments is None and snapshot.commit.rows:  # they are all there by then
            self._attachments = fetch_all(self._member.ask("attachment_names"), self._member.ask)
        whole = dataclasses.replace(snapshot, attachments=self._attachments or {})
        checkpointer.save(whole, self._history)

    def _carry_out(self, requests: Requests) -> None:
        machine, self._requests = self._machine, None
        self._names, self._lost = requests.names, requests.lost
        self._saves_asked = requests.tickets["save"]
        self._roll_call.expect(requests.incarnations)
        for site in self._names:
            self._act(machine.add(site))
            self._act(machine.lose(site, requests.incarnations.get(site, sys.maxsize) - 1))
        for site in requests.leaving:
            self._act(machine.remove(site))
        self._act(machine.sync(requests.tickets["sync"], requests.steps))
        if requests.tickets["stop"]:
            self._act(machine.stop())

    def _awaited(self) -> tuple[int, ...]:
        """What clients may be waiting for, so that a change in it is committed at once."""
        machine = self._machine
        return machine.synced, self._saves_asked, machine.regroupings

    def _tally(self) -> Totals:
        sent = sum(pub.bytes_sent for name, pub in self._pubs.items() if name not in _TO_CLIENTS)
        self._totals.bytes = self._bytes_before + sent + self._member.sub.bytes_received
        self._totals.seconds = self._now()
        return self._totals

    def _pub(self, name: str) -> Pub:
        if name not in self._pubs:
            # Only a slow listener or a site that is out of the run can fall far enough behind to
            # miss anything, since no round goes on without its members.
            self._pubs[name] = self._member.publisher(name, lossy=True)
        return self._pubs[name]

    def _now(self) -> float:
        return time.monotonic() - self._began
