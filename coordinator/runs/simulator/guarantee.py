"""The protocol's guarantee, checked against the sites' actual models."""

from __future__ import annotations

import math

from ....protocol.coordinator import Phase
from ....protocol.safe_functions import Zone
from .simulation import Node, Simulation


class GuaranteeBroken(AssertionError):
    pass


class Guarantee:
    """Checks after every event that ψ < 0, leaving out each site's latest minibatch."""

    def __init__(self, simulation: Simulation) -> None:
        if simulation.timing.burst != 1:
            raise ValueError("the check must see each minibatch: use Timing(burst=1)")
        self.checks = 0
        self._simulation = simulation
        self._zone: Zone | None = None
        self._round = (0, 0)
        self._members: list[Node] = []
        self._before: dict[Node, tuple[tuple[int, int, int], float]] = {}
        simulation.observer = self

    def before_minibatch(self, node: Node) -> None:
        site = node.runner.machine
        self._before[node] = ((site.epoch, site.round, site.subround), _phi(node))

    def after_event(self) -> None:
        machine = self._simulation.coordinator
        if machine.phase in (Phase.GATHERING, Phase.FINISHED):
            return
        if self._zone is not machine.zone:
            self._zone, self._round = machine.zone, (machine.epoch, machine.round)
            records = machine.roster.records
            self._members = [
                self._simulation.incarnation(site, records[site].incarnation)
                for site in machine.members
            ]
        if not machine.subround:  # a warm-up or a baseline
            return
        self.checks += 1
        if not (psi := math.fsum(map(self._share_of_psi, self._members))) < 0:
            raise GuaranteeBroken(
                f"ψ = {psi:.3g} in round {machine.round}, subround {machine.subround}"
            )

    def _share_of_psi(self, node: Node) -> float:
        machine, site = self._simulation.coordinator, node.runner.machine
        if (site.epoch, site.round) != self._round:
            return machine.zone.phi_zero
        stamp, phi = self._before.get(node, (None, 0.0))
        return phi if stamp == (*self._round, machine.subround) else _phi(node)


def _phi(node: Node) -> float:
    zone = node.runner.machine.zone
    return zone.phi(node.runner.trainer.get_state() - zone.estimate)
