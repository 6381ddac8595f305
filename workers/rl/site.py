"""The loop of a site that plays rollouts and learns from them itself.

To the run, it is an ordinary site: a minibatch is a gradient step, and a row an environment step.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...protocol.messages import Position
from ...protocol.safe_functions import Zone
from ...pubsub import Pub
from ..envs import Failure, ThreadSlots
from ..models import Block, Trained, Trainer
from ..sites import Segment
from .adam import Adam
from .agent import Agent
from .diagnostics import LearningFigures
from .messages import SiteReport, SiteWeights
from .rollouts import Collector, Rollout
from .settings import PolicySettings

#: Only E is saved and, by default, evaluated. So FGM ends about this many rounds in any case,
#: unless they would be shorter than a few rollouts.
_LEAST_ROUNDS, _LEAST_ROLLOUTS = 20, 2

#: By topic, who takes the messages of a simulated run, whose sites are in this process.
LOCAL_LISTENERS: dict[str, Callable[[Any], None]] = {}


def weights_topic(topic: str) -> str:
    """Where sites send `SiteWeights`. Unlike the topic of their reports, it drops nothing."""
    return f"{topic}/weights"


@dataclass(frozen=True)
class RolloutFeed:
    """A feed that only counts a site's rollouts. A position is a rollout and a gradient step on it.

    A rollout's steps count as rows from its first gradient step on. A site that starts in the
    middle of one collects it anew, and takes the gradient steps that are left.
    """

    site: int
    rollouts: int
    settings: PolicySettings
    live = False
    replayable = True

    def segments(self, position: Position, prepare: Any) -> Iterator[Segment]:
        first, done = position or (0, 0)
        total = self.settings.gradient_steps
        for number in range(first, self.rollouts):
            bounds = np.minimum(np.arange(done, total + 1), 1) * self.settings.rollout
            if done < total:
                planned = _PlannedRollout(self.site, number, number / self.rollouts)
                yield Segment(Block(planned, bounds), (number, done), number + 1 == self.rollouts)
            done = 0


@dataclass(frozen=True, eq=False)
class _PlannedRollout:
    site: int
    number: int
    progress: float


class PolicyTrainer(Trainer):
    """A site's trainer that plays its own environments, and learns from them.

    Each call of `train` is one step of the environments, or one gradient step.
    """

    gradient = False  # drift correction assumes data that doesn't depend on the model
    fitted = True  # all sites start from the same weights, and need no warm-up

    def __init__(
        self, first: Agent, recipe: bytes, settings: PolicySettings, device: str, topic: str
    ) -> None:
        self.path = settings.algo
        self.weights = first.n_weights
        self._initial = first.get_state()
        self._design = first.design
        self._recipe = recipe
        self.settings = settings
        self._device = device
        self._topic = topic
        self._slots = ThreadSlots(_reraise)
        self._collector: Collector | None = None
        self._planned: _PlannedRollout | None = None
        self._losses: Iterator[float] | None = None
        self._skipped = 0
        rollouts = settings.steps / settings.evaluation_grain
        self._longest_round = settings.gradient_steps * max(
            _LEAST_ROLLOUTS, rollouts / _LEAST_ROUNDS
        )
        self._stack = ExitStack()
        self.diagnostics = LearningFigures()

    @abstractmethod
    def update(self, rollout: Rollout, rate: float, rng: np.random.Generator) -> Iterator[float]:
        """Take up to the settings' ``gradient_steps`` on a rollout, and yield each one's loss."""

    def load_code(self) -> None:
        self.agent.check()

    def initial_state(self, data: Any = None) -> np.ndarray:
        return self._initial.copy()

    def prepare(self, batch: Any) -> tuple[Any, int]:
        raise TypeError("a policy's site collects its own data")

    def get_state(self) -> np.ndarray:
        return self.agent.get_state()

    def model(self, state: np.ndarray, rows: int) -> np.ndarray:
        return state

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        self._zone = zone
        self.agent.set_state(state)
        self.agent.inputs.repair(zone.estimate)
        self._phi, self._round_steps = zone.phi_of(state), 0
        self._share_weights()

    def train(self, block: Block, start: int, stop: int, phi_limit: float) -> Trained:
        settings, planned = self.settings, block.data
        collector = self._open(planned) if self._collector is None else self._collector
        if planned is not self._planned:
            self._planned, self._losses = planned, None
            self._share_weights()
        if self._losses is None:
            if len(collector) < settings.unroll:
                collector.step()
                return Trained(0, self._phi, 0.0, 0.0)
            rollout, outcomes = collector.take()
            self._tell_client(SiteReport(planned.number + 1, outcomes, {}, 0))
            inherited = self._design.inherited_steps / settings.evaluation_grain
            share, inputs = 1 / (inherited + planned.number + 1), self.agent.inputs
            inputs.update(rollout.observations, rollout.rewards, rollout.discounted, share)
            self.diagnostics.add(learning_rate=(rate := settings.rate(planned.progress)))
            self._losses = self.update(rollout, rate, collector.rng)
        loss = next(self._losses, None)
        self.diagnostics.add(loss=loss)
        self._skipped += loss is None
        if start + 1 == len(block):
            self._end_rollout(planned)
        self._round_steps += 1
        if math.isfinite(phi_limit):
            # A larger φ is as safe. This one also reaches 0 when the round has lasted its longest.
            by_age = self._zone.phi_zero * (1 - self._round_steps / self._longest_round)
            self._phi = max(self._zone.phi_of(self.get_state()), by_age)
        return Trained(1, self._phi, loss or 0.0, float(loss is not None))

    def close(self) -> None:
        self._stack.close()
        self._slots.close()

    def _end_rollout(self, planned: _PlannedRollout) -> None:
        done, batch = planned.number + 1, self.settings.evaluation_grain
        self._tell_client(SiteReport(done, [], self.diagnostics.take(), self._skipped))
        self._skipped = 0
        if self.settings.is_evaluation_due((done - 1) * batch, done * batch):
            self._send_weights(SiteWeights(planned.site, done, self.get_state()))

    # These are built at the site. The trainer that travels there has none of them.

    @cached_property
    def agent(self) -> Agent:
        return Agent(self._design, self._initial, self._device)

    @cached_property
    def _cpu_agent(self) -> Agent:
        return self.agent if self._device == "cpu" else Agent(self._design, self._initial)

    @cached_property
    def adam(self) -> Adam:
        return Adam(self.agent, self.settings.max_grad_norm)

    @cached_property
    def _tell_client(self) -> Callable[[SiteReport], None]:
        return self._sender(self._topic, lossy=True)

    @cached_property
    def _send_weights(self) -> Callable[[SiteWeights], None]:
        return self._sender(weights_topic(self._topic), lossy=False)

    def _sender(self, topic: str, lossy: bool) -> Callable[[Any], None]:
        local = LOCAL_LISTENERS.get(self._topic)
        return local or self._stack.enter_context(Pub(topic, lossy=lossy)).put

    def _share_weights(self) -> None:
        if self._cpu_agent is not self.agent:
            self._cpu_agent.set_state(self.agent.get_state())

    def _open(self, planned: _PlannedRollout) -> Collector:
        settings = self.settings
        indices = range(planned.site * settings.n_envs, (planned.site + 1) * settings.n_envs)
        self._slots.build(indices, [(index, self._recipe, None, None, False) for index in indices])
        seed = settings.seed, planned.site, planned.number
        self._collector = Collector(self._run, indices, self._cpu_agent, settings.gamma, seed)
        return self._collector

    def _run(
        self, operation: str, indices: Sequence[int], arguments: Iterable[tuple[Any, ...]]
    ) -> list[Any]:
        return self._slots.run(operation, indices, arguments).results


def _reraise(index: int, error: BaseException) -> Failure:
    error.add_note(f"It was raised by environment {index}.")
    raise error
