"""The real state machines and trainers, joined by simulated links."""

from __future__ import annotations

import copy
import dataclasses
import heapq
import itertools
import logging
import math
import random
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Protocol

import numpy as np

from ....protocol import messages as m
from ....protocol import wire
from ....protocol.coordinator import Coordinator, Output, Phase, RoundClosed
from ....protocol.roster import Commit
from ....pubsub.wire import frame_size
from ....workers.sites.runner import Runner, SiteSpec
from ....workers.sites.site_clock import Activity, SiteTime
from ..base.errors import run_error
from ..base.journal import RunSnapshot
from ..base.plan import RunPlan
from ..base.report import RoundSummary
from ..base.timing import Timing


@dataclass(eq=False)
class Node:
    """One incarnation of a site."""

    runner: Runner
    step_seconds: float
    inbox: deque[m.Order] = field(default_factory=deque)
    awake: bool = False


class SimulationObserver(Protocol):
    def before_minibatch(self, node: Node) -> None: ...

    def after_event(self) -> None: ...


class Simulation:
    """A discrete-event simulation of one run. The plan's seed decides everything in it."""

    def __init__(
        self,
        plan: RunPlan,
        specs: Iterable[SiteSpec],
        start: RunSnapshot,
        timing: Timing | None = None,
    ) -> None:
        self.plan = plan
        self.timing = timing or Timing()
        self.specs = {spec.site: spec for spec in specs}
        self.random = random.Random(plan.seed)
        self.now = 0.0
        self.totals = dataclasses.replace(start.totals)
        #: The summaries that nobody has taken yet.
        self.summaries: deque[RoundSummary] = deque()
        self.nodes: dict[int, Node] = {}
        self._store = _SimulatedStore(self, start.attachments)
        self._all_nodes: dict[int, list[Node]] = {}  # with each site's earlier incarnations
        self.observer: SimulationObserver | None = None
        self.coordinator = self.new_coordinator(start.commit, epoch=1)
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._link_free_at: dict[Hashable, float] = {}
        self._last_arrival: dict[Hashable, float] = {}
        self._next_tick = float("inf")
        self.act(self.coordinator.start())
        for site in self.specs:
            self.start_site(site, incarnation=1)

    @property
    def finished(self) -> bool:
        return self.coordinator.phase is Phase.FINISHED

    @property
    def attachments(self) -> Mapping[str, bytes]:
        return self._store.attachments

    def close(self) -> None:
        """Close every site, even if some raise."""
        with ExitStack() as stack:
            for node in reversed(self.nodes.values()):
                stack.callback(_close, node.runner)

    def step(self) -> None:
        """Let the next event happen."""
        if not self._events:
            raise RuntimeError("the simulated run is stuck: nothing more can happen")
        self.now, _, action, arguments = heapq.heappop(self._events)
        action(*arguments)
        if self.observer:
            self.observer.after_event()

    def at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def new_coordinator(self, commit: Commit, epoch: int) -> Coordinator:
        return Coordinator(self.plan.rules, self.specs, commit, epoch, self.plan.trainer.weights)

    def start_site(self, site: int, incarnation: int) -> None:
        trainer = copy.deepcopy(self.plan.trainer)
        trainer.join(site, self._store)
        rules, monitoring = self.plan.rules, self.plan.monitoring
        runner = Runner(self.specs[site], incarnation, rules, trainer, monitoring=monitoring)
        speed = self.timing.spread ** self.random.uniform(-1, 1)
        self.nodes[site] = Node(runner, self.timing.step * speed)
        self._all_nodes.setdefault(site, []).append(self.nodes[site])
        self._send_up(runner.machine.start(), self.now)

    def incarnation(self, site: int, number: int) -> Node:
        return next(n for n in self._all_nodes[site] if n.runner.machine.incarnation == number)

    def site_times(self) -> dict[int, SiteTime]:
        return {
            site: reduce(SiteTime.plus, (node.runner.clock.time for node in nodes))
            for site, nodes in self._all_nodes.items()
        }

    def act(self, outputs: list[Output]) -> None:
        """Carry out what the coordinator has decided."""
        for output in outputs:
            if isinstance(output, RoundClosed):
                self.on_round(output)
                continue
            sites = [output.site] if isinstance(output, m.Personal) else list(self.nodes)
            nodes = [
                node
                for site in sites
                for node in self._all_nodes.get(site, ())
                if not node.runner.stopped
            ]
            order, size = self._transmit(output, len(nodes))
            for node in nodes:
                arrival = self._arrival((node, self.coordinator), self.now, size)
                self.at(arrival, self.reach_site, node, order)
        if self.coordinator.deadline < self._next_tick:
            self._next_tick = self.coordinator.deadline
            self.at(self._next_tick, self.tick)

    def on_round(self, closed: RoundClosed) -> None:
        self.totals.seconds = self.now
        scoring = self.plan.monitoring.scoring
        self.summaries.append(self.totals.record(closed, self.plan.publish_estimate, scoring))

    def reach_coordinator(self, notice: m.Notice, epoch: int) -> None:
        """Deliver a notice. ``epoch`` is that of the coordinator to which it was sent."""
        self.coordinator.bytes_spent = self.totals.bytes
        self.act(self.coordinator.tick(self.now))
        self.act(self.coordinator.receive(notice))

    def reach_site(self, node: Node, order: m.Order) -> None:
        node.inbox.append(order)
        if not node.awake:
            self.take_turn(node)

    def take_turn(self, node: Node) -> None:
        """A site reads its messages, and trains if it may."""
        runner, end = node.runner, self.now
        with _blamed_on(runner.spec):
            while node.inbox:
                self._send_up(runner.receive(node.inbox.popleft()), end)
            node.awake = runner.has_work
            if not node.awake:
                return
            if runner.will_train:
                runner.clock.switch(Activity.COMPUTING, end)
                if self.observer:
                    self.observer.before_minibatch(node)
            steps = runner.machine.mark.steps
            notices = runner.work(self.timing.burst)
        end += (runner.machine.mark.steps - steps) * node.step_seconds
        runner.clock.switch(runner.pause, end)
        if runner.starved:
            notices += runner.machine.set_status(m.Status.IDLE)
        self._send_up(notices + runner.tell_scores(end), end)
        self.at(end + runner.starved * self.timing.idle, self.take_turn, node)

    def delay(self) -> float:
        return self.timing.delay + self.timing.jitter * self.random.expovariate(1)

    def tick(self) -> None:
        self._next_tick = float("inf")
        self.act(self.coordinator.tick(self.now))

    def _send_up(self, notices: list[m.Notice], time: float) -> None:
        for sent in notices:
            notice, size = self._transmit(sent, 1)
            arrival = self._arrival((self.coordinator, sent.site, sent.incarnation), time, size)
            self.at(arrival, self.reach_coordinator, notice, self.coordinator.epoch)

    def _transmit(self, message: m.Order | m.Notice, receivers: int) -> tuple[Any, int]:
        """The message as it arrives, and its size on a link."""
        encoded = wire.encode(message)
        head, pieces = encoded if isinstance(encoded, tuple) else (encoded, [])
        size = sum(frame_size(len(part)) for part in (head, *pieces))
        self.totals.messages += receivers
        self.totals.bytes += receivers * size
        return wire.decode(encoded), size

    def _arrival(self, link: Hashable, sent: float, size: int) -> float:
        """When a message arrives: a random delay after the link has carried it, and in order."""
        if self.timing.rate < math.inf:
            start = max(sent, self._link_free_at.get(link, 0.0))
            self._link_free_at[link] = sent = start + size / self.timing.rate
        arrival = max(sent + self.delay(), self._last_arrival.get(link, 0.0))
        self._last_arrival[link] = arrival
        return arrival


class _SimulatedStore:
    """A `RunStore`."""

    def __init__(self, simulation: Simulation, attachments: Mapping[str, bytes]) -> None:
        self._simulation, self.attachments = simulation, attachments

    def attach(self, attachments: Mapping[str, bytes]) -> None:
        self.attachments = self.attachments or attachments

    def attachment(self, name: str) -> bytes | None:
        return self.attachments.get(name)

    def final_estimate(self) -> np.ndarray | None:
        return self._simulation.coordinator.estimate if self._simulation.finished else None

    def warn(self, text: str) -> None:
        logging.getLogger("driftsync").warning("%s", text)


def _close(runner: Runner) -> None:
    with _blamed_on(runner.spec):
        runner.close()
        runner.trainer.close()


@contextmanager
def _blamed_on(spec: SiteSpec) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise run_error(str(spec), error) from error
