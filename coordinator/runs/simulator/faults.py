"""A simulation in which sites and coordinators die, stall and come back."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

from ....protocol import messages as m
from ....protocol.coordinator import RoundClosed
from .simulation import Node, Simulation


class FaultySimulation(Simulation):
    """Before each event, a fault strikes with probability ``rate``, until ``faults`` have.

    It stands in for the scheduler too: that hears of a loss late, restarts what was lost, and
    holds a commit that may be some rounds old.
    """

    def __init__(self, *arguments: Any, rate: float, faults: int) -> None:
        #: Every message and fault, as text.
        self.trace: list[str] = []
        #: How often each fault struck in each of the coordinator's phases.
        self.struck: Counter[tuple[str, str]] = Counter()
        #: The sites that were lost for good, since their sources can't replay.
        self.given_up: set[int] = set()
        self._rate, self._faults = rate, faults
        self._dead: set[Node] = set()
        self._frozen_until: dict[Node, float] = {}
        self._coordinator_is_up = True
        super().__init__(*arguments)
        self._incarnations = dict.fromkeys(self.specs, 1)
        self.saved = self.coordinator.commit

    def step(self) -> None:
        if self.struck.total() < self._faults and self.random.random() < self._rate:
            fault = self.random.choice(["kill", "stall", "freeze", "cut off", "coordinator"])
            node = self.random.choice(list(self.nodes.values()))
            machine = self.coordinator
            warming = machine.members and not machine.subround and not machine.commit.rows
            self.struck[fault, "WARM-UP" if warming else machine.phase.name] += 1
            self._note(f"FAULT {fault}, site {node.runner.spec.site}, in {machine.phase.name}")
            self._strike(fault, node)
        if not self.finished:
            super().step()

    def delay(self) -> float:
        return super().delay() * (100 if self.random.random() < self._rate else 1)

    def on_round(self, closed: RoundClosed) -> None:
        super().on_round(closed)
        if self.coordinator.needs_every_commit or self.random.random() < 0.3:
            self.saved = closed.commit

    def reach_coordinator(self, notice: m.Notice, epoch: int) -> None:
        if self._coordinator_is_up and epoch == self.coordinator.epoch:
            self._note(f"coordinator gets {_describe(notice)}")
            super().reach_coordinator(notice, epoch)

    def tick(self) -> None:
        if self._coordinator_is_up:
            super().tick()

    def take_turn(self, node: Node) -> None:
        if node in self._dead:
            return
        if (thaw := self._frozen_until.get(node, 0.0)) > self.now:
            node.awake = True
            self.at(thaw, self.take_turn, node)
            return
        for order in node.inbox:
            site = node.runner.machine
            self._note(f"site {site.site}.{site.incarnation} gets {_describe(order)}")
        super().take_turn(node)

    def _strike(self, fault: str, node: Node) -> None:
        if fault == "coordinator":
            if self._coordinator_is_up:
                self._coordinator_is_up = False
                self.at(self._later(), self._restart_coordinator)
            return
        if fault == "kill":
            self._dead.add(node)
        elif fault != "cut off":  # a site that is cut off goes on, though it is given up
            self._frozen_until[node] = self._later()
        if fault != "stall":
            self.at(self._later(), self._notice_loss, node)

    def _notice_loss(self, node: Node) -> None:
        site, incarnation = node.runner.spec.site, node.runner.machine.incarnation
        if self._incarnations[site] != incarnation:
            return
        self._incarnations[site] += 1
        if node.runner.spec.feed.replayable:
            self.at(self._later(), self.start_site, site, incarnation + 1)
        else:
            self.given_up.add(site)
        self.at(self._later(), self._pass_orders)

    def _pass_orders(self) -> None:
        if self._coordinator_is_up:
            for site, incarnation in self._incarnations.items():
                self.act(self.coordinator.lose(site, incarnation - 1))
            for site in sorted(self.given_up):
                self.act(self.coordinator.remove(site))

    def _restart_coordinator(self) -> None:
        epoch = self.coordinator.epoch + 1
        self._note(f"coordinator {epoch} starts after round {self.saved.round}")
        self.coordinator = self.new_coordinator(self.saved, epoch)
        self._coordinator_is_up = True
        self.act(self.coordinator.tick(self.now) + self.coordinator.start())
        self._pass_orders()

    def _later(self) -> float:
        """A time from a tenth of a message's delay ahead to a hundred times that delay."""
        delay = self.timing.delay + self.timing.jitter
        return self.now + delay * 10 ** self.random.uniform(-1, 2)

    def _note(self, text: str) -> None:
        self.trace.append(f"{self.now:12.3f}  {text}")


def _describe(message: m.Order | m.Notice) -> str:
    fields = ((f.name, getattr(message, f.name)) for f in dataclasses.fields(message))
    shown = " ".join(f"{name}={value}" for name, value in fields if not isinstance(value, list))
    return f"{type(message).__name__} {shown}"
