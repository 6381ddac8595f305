"""PPO at an ordinary site: a minibatch is a gradient step, and a row is an environment step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...protocol.messages import Position
from ...protocol.safe_functions import Zone
from ..envs import Failure, ThreadSlots
from ..models import Block, Trained, Trainer
from ..sites import Segment
from .adam import Adam
from .agent import Agent, Design
from .ppo import ppo_steps
from .rollouts import Collector
from .settings import PPOSettings
from .telemetry import Telemetry


@dataclass(frozen=True)
class RolloutFeed:
    """It holds no data, only the count. A position is a rollout and a gradient step on it.

    A rollout's steps count as rows from its first gradient step on. A site that starts in the
    middle of one collects it anew, and takes the gradient steps that are left.
    """

    site: int
    rollouts: int
    settings: PPOSettings
    live = False
    replayable = True

    def segments(self, position: Position, prepare: Any) -> Iterator[Segment]:
        first, done = position or (0, 0)
        total = self.settings.gradient_steps
        for number in range(first, self.rollouts):
            bounds = np.minimum(np.arange(done, total + 1), 1) * self.settings.rollout
            if done < total:
                turn = _Turn(self.site, number, number / self.rollouts)
                yield Segment(Block(turn, bounds), (number, done), number + 1 == self.rollouts)
            done = 0


@dataclass(frozen=True, eq=False)
class _Turn:
    site: int
    number: int
    progress: float


class PPOTrainer(Trainer):
    """Each call of `train` is one step of the environments, or one gradient step."""

    path = "ppo"
    gradient = False  # drift correction assumes data that doesn't depend on the model
    fitted = True  # all sites start from the same weights, and need no warm-up

    def __init__(
        self, first: Agent, recipe: bytes, settings: PPOSettings, device: str, topic: str
    ) -> None:
        self.weights = first.n_weights
        self._initial = first.get_state()
        self._design: Design = first.design
        self._recipe = recipe
        self._settings = settings
        self._device = device
        self._topic = topic
        self._slots = ThreadSlots(_reraise)
        self._collector: Collector | None = None
        self._turn: _Turn | None = None
        self._losses: Iterator[float] | None = None

    def load_code(self) -> None:
        self._learner.check()

    def initial_state(self, data: Any = None) -> np.ndarray:
        return self._initial.copy()

    def prepare(self, batch: Any) -> tuple[Any, int]:
        raise TypeError("a PPO site collects its own data")

    def get_state(self) -> np.ndarray:
        return self._learner.get_state()

    def model(self, state: np.ndarray, rows: int) -> np.ndarray:
        return state

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        self._zone = zone
        self._learner.set_state(state)
        self._phi = zone.phi(state - zone.estimate)
        self._share_weights()

    def train(self, block: Block, start: int, stop: int, phi_limit: float) -> Trained:
        settings, turn = self._settings, block.data
        collector = self._open(turn) if self._collector is None else self._collector
        if turn is not self._turn:
            self._turn, self._losses = turn, None
            self._share_weights()
        if self._losses is None:
            if len(collector) < settings.unroll:
                collector.step()
                return Trained(0, self._phi, 0.0, 0.0)
            rollout, outcomes = collector.take()
            self._telemetry.put(outcomes)
            learner, rate = self._learner, settings.rate(turn.progress)
            share = 1 / (turn.number + 1)
            learner.inputs.update(rollout.observations, rollout.rewards, rollout.discounted, share)
            self._losses = ppo_steps(learner, self._adam, rollout, settings, rate, collector.rng)
        loss = next(self._losses)
        if math.isfinite(phi_limit):
            self._phi = self._zone.phi(self.get_state() - self._zone.estimate)
        return Trained(1, self._phi, loss, 1.0)

    def close(self) -> None:
        if "_telemetry" in vars(self):
            self._telemetry.close()
        self._slots.close()

    # These are built at the site. The trainer that travels there has none of them.

    @cached_property
    def _learner(self) -> Agent:
        return Agent(self._design, self._initial, self._device)

    @cached_property
    def _actor(self) -> Agent:
        return self._learner if self._device == "cpu" else Agent(self._design, self._initial)

    @cached_property
    def _adam(self) -> Adam:
        return Adam(self._learner, self._settings.max_grad_norm)

    @cached_property
    def _telemetry(self) -> Telemetry:
        return Telemetry(self._topic)

    def _share_weights(self) -> None:
        if self._actor is not self._learner:
            self._actor.set_state(self._learner.get_state())

    def _open(self, turn: _Turn) -> Collector:
        settings = self._settings
        indices = range(turn.site * settings.n_envs, (turn.site + 1) * settings.n_envs)
        self._slots.build(indices, [(index, self._recipe, None, None, False) for index in indices])
        seed = settings.seed, turn.site, turn.number
        self._collector = Collector(self._run, indices, self._actor, settings.gamma, seed)
        return self._collector

    def _run(
        self, operation: str, indices: Sequence[int], arguments: Iterable[tuple[Any, ...]]
    ) -> list[Any]:
        return self._slots.run(operation, indices, arguments).results


def _reraise(index: int, error: BaseException) -> Failure:
    error.add_note(f"It was raised by environment {index}.")
    raise error
