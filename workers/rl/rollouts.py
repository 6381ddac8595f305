"""Steps environments with an agent, one step at a time, and keeps what happened."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..envs import Tree, batches
from .agent import Agent, State
from .inputs import ObservationEncoder
from .returns import StepOutcomes

#: Runs an operation of `Slot` on environments, as a `JobContext` does.
Run = Callable[[str, Sequence[int], Iterable[tuple[Any, ...]]], list[Any]]
#: From outputs and values to a draw for each row, and a number to keep with it.
Choose = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
#: An episode's return and length.
Outcome = tuple[float, int]


class Rollout(NamedTuple):
    """``[time, environment]`` arrays. A reset is never among the steps."""

    #: These two have T + 1 rows.
    observations: Tree
    starts: np.ndarray
    #: The head's samples, which it turns into actions.
    draws: np.ndarray
    #: Each draw's log-probability under the weights that made it, or what `Choose` gave with it.
    scores: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    #: The episode's discounted reward so far, whose spread scales rewards.
    discounted: np.ndarray
    #: The values of ``finals`` under a recurrent network, since only the actor has the state.
    final_values: np.ndarray
    #: The observations that truncated episodes ended with, in the order of the steps, if any.
    finals: Tree
    #: The recurrent state before the first step.
    state: State

    def steps(self, scaling: ObservationEncoder | None = None) -> StepOutcomes:
        rewards = scaling.scaled(self.rewards) if scaling else self.rewards
        return StepOutcomes(rewards, self.terminations, self.truncations)

    def bootstraps(self, agent: Agent) -> np.ndarray:
        """The value of what each truncated episode ended with, and 0 elsewhere."""
        if agent.recurrent or self.finals is None:
            return self.final_values
        values = np.zeros(self.rewards.shape, np.float32)
        values[self.truncations] = agent.infer(self.finals)[1]
        return values


def join_rollouts(rollouts: Sequence[Rollout], agent: Agent) -> Rollout:
    """Several actors' rollouts as one, with their truncations already valued."""
    valued = [r._replace(finals=None, final_values=r.bootstraps(agent)) for r in rollouts]
    if len(valued) == 1:
        return valued[0]
    timed = [tuple(r._replace(finals=(), state=())) for r in valued]
    wide = Rollout(*batches.each_leaf(lambda *leaves: np.concatenate(leaves, 1), *timed))
    state = valued[0].state and batches.join([r.state for r in valued])
    return wide._replace(finals=None, state=state)


def flat(tree: Tree) -> Tree:
    """Time and environment as one axis."""
    return batches.each_leaf(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


class Collector:
    """Collects rollouts. The agent's weights may change between any two steps."""

    def __init__(
        self,
        run: Run,
        indices: Sequence[int],
        agent: Agent,
        gamma: float,
        seed: Sequence[int],
        choose: Choose | None = None,
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self._run, self._indices, self._agent, self._gamma = run, indices, agent, gamma
        self._choose = choose or (lambda outputs, values: agent.head.draw(outputs, self.rng))
        n = len(indices)
        seeds = [(seed,) for seed in self.rng.integers(2**31, size=n).tolist()]
        self._seen = agent.inputs.stack([step[0] for step in run("reset", indices, seeds)])
        self._starts = np.ones(n, np.bool_)
        self._state = self._first_state = agent.initial_state(n)
        self._returns, self._discounted, self._lengths = np.zeros(n), np.zeros(n), np.zeros(n, int)
        self._log: list[tuple[Any, ...]] = []
        self._finals: list[Tree] = []
        self._outcomes: list[Outcome] = []

    def __len__(self) -> int:
        return len(self._log)

    def step(self) -> None:
        agent, seen, starts = self._agent, self._seen, self._starts
        outputs, values, self._state = agent.infer(seen, self._state, starts)
        draws, scores = self._choose(outputs, values)
        steps = self._run("step_same", self._indices, zip(agent.head.actions(draws).copy()))
        observations, given, terminated, truncated, infos = zip(*steps, strict=True)
        rewards = np.array(given, np.float64).reshape(len(steps))
        terminations, truncations = ends = np.array((terminated, truncated), np.bool_)
        self._seen, self._starts = agent.inputs.stack(observations), terminations | truncations
        self._returns += rewards
        self._lengths += 1
        discounted = self._discounted = self._gamma * self._discounted + rewards
        final_values = np.zeros(len(steps), np.float32)
        if any(terminated) or any(truncated):
            ended = self._starts
            self._outcomes += zip(
                self._returns[ended].tolist(), self._lengths[ended].tolist(), strict=True
            )
            self._returns[ended], self._lengths[ended] = 0, 0
            self._discounted = np.where(ended, 0, discounted)
            if cut := np.flatnonzero(truncations).tolist():
                self._finals.append(agent.inputs.stack([infos[i]["final_obs"] for i in cut]))
                if self._state is not None:
                    memory = batches.take(self._state, cut)
                    final_values[cut] = agent.infer(self._finals[-1], memory)[1]
        self._log.append((seen, starts, draws, scores, rewards, ends, discounted, final_values))

    def take(self) -> tuple[Rollout, list[Outcome]]:
        """The steps and the ended episodes since the last call."""
        seen, starts, *columns = zip(*self._log, strict=True)
        draws, scores, rewards, ends, discounted, final_values = map(np.array, columns)
        rollout = Rollout(
            batches.each_leaf(lambda *leaves: np.array(leaves), *seen, self._seen),
            np.array((*starts, self._starts)),
            draws,
            scores,
            rewards.astype(np.float32),
            ends[:, 0].copy(),
            ends[:, 1].copy(),
            discounted.astype(np.float32),
            final_values,
            batches.join(self._finals) if self._finals else None,
            self._first_state,
        )
        outcomes, self._first_state = self._outcomes, self._state
        self._log, self._finals, self._outcomes = [], [], []
        return rollout, outcomes
