"""The protocol's guarantee, checked against the sites' actual models."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ....protocol.coordinator import Phase
from ....protocol.safe_functions import Zone
from .simulation import Node, Simulation


class GuaranteeBroken(AssertionError):
    pass


class _Minibatch(NamedTuple):
    #: The site's steps after it.
    step: int
    #: The epoch, round and subround in which it was trained on.
    stamp: tuple[int, int, int]
    change: np.ndarray


class Guarantee:
    """Checks after every event that ψ < 0, leaving out a few of each site's latest minibatches.

    With no lag that is the latest one, if it is of this subround. Otherwise it is up to one more
    than the lag. The lag is worked out here as docs/protocol.md states it, not asked of the site.
    """

    def __init__(self, simulation: Simulation) -> None:
        if simulation.timing.burst != 1:
            raise ValueError("the check must see each minibatch: use Timing(burst=1)")
        self.checks = 0
        self._simulation = simulation
        self._zone: Zone | None = None
        self._round = (0, 0)
        self._members: list[Node] = []
        self._under_way: tuple[Node, tuple[int, int, int], np.ndarray] | None = None
        self._minibatches: dict[Node, list[_Minibatch]] = defaultdict(list)
        #: Each site's steps in E as its last two rounds began, with those rounds' fixed periods.
        self._starts: dict[Node, list[tuple[int, int]]] = defaultdict(list)
        self._shares: dict[Node, tuple[tuple[int, ...], float]] = {}
        simulation.observer = self

    def before_minibatch(self, node: Node) -> None:
        site = node.runner.machine
        stamp = site.epoch, site.round, site.subround
        self._under_way = node, stamp, node.runner.trainer.get_state().copy()

    def after_event(self) -> None:
        machine = self._simulation.coordinator
        if self._under_way:
            self._note_minibatch(*self._under_way)
        if machine.phase in (Phase.GATHERING, Phase.FINISHED):
            return
        if self._zone is not machine.zone:
            self._zone, self._round = machine.zone, (machine.epoch, machine.round)
            records, scale = machine.roster.records, machine.commit.scale
            self._members = [
                self._simulation.incarnation(site, records[site].incarnation)
                for site in machine.members
            ]
            period = scale.period if scale and machine.rules.density else 0
            for node in self._members:
                steps = records[node.runner.spec.site].mark.steps
                self._starts[node] = [*self._starts[node][-1:], (steps, period)]
        if not machine.subround:  # a warm-up or a baseline
            return
        self.checks += 1
        if not (psi := math.fsum(map(self._share_of_psi, self._members))) < 0:
            raise GuaranteeBroken(
                f"ψ = {psi:.3g} in round {machine.round}, subround {machine.subround}"
            )

    def _note_minibatch(self, node: Node, stamp: tuple[int, int, int], before: np.ndarray) -> None:
        self._under_way, site, kept = None, node.runner.machine, self._minibatches[node]
        # Older ones are in E, and later ones were rolled back.
        kept[:] = [one for one in kept if site.in_estimate.steps < one.step < site.mark.steps]
        kept.append(_Minibatch(site.mark.steps, stamp, node.runner.trainer.get_state() - before))

    def _share_of_psi(self, node: Node) -> float:
        machine, site = self._simulation.coordinator, node.runner.machine
        if (site.epoch, site.round) != self._round:
            return machine.zone.phi_zero
        key = *self._round, machine.subround, site.mark.steps
        if node not in self._shares or self._shares[node][0] != key:
            self._shares[node] = key, self._least_phi(node, machine.subround)
        return self._shares[node][1]

    def _least_phi(self, node: Node, subround: int) -> float:
        site = node.runner.machine
        drift = node.runner.trainer.get_state() - site.zone.estimate
        first, last = site.in_estimate.steps, site.mark.steps
        latest = [one for one in reversed(self._minibatches[node]) if first < one.step <= last]
        if site.rules.max_lag == 0:
            is_fresh = latest and latest[0].stamp == (*self._round, subround)
            return site.zone.phi(drift - latest[0].change if is_fresh else drift)
        phis = [site.zone.phi(drift)]
        for minibatch in latest[: self._lag(node) + 1]:
            drift = drift - minibatch.change
            phis.append(site.zone.phi(drift))
        return min(phis)

    def _lag(self, node: Node) -> int:
        site = node.runner.machine
        if site.rules.max_lag is not None:
            return site.rules.max_lag
        starts = [steps for steps, _ in self._starts[node]]
        lengths = np.diff([*starts, site.mark.steps])
        period = max(period for _, period in self._starts[node])
        return max(int(lengths.max()) // 2, period * 7 // 8)
