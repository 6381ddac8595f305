"""Random steps for ``driftsync rollout``, and the totals of their episodes."""

from __future__ import annotations

import re
import time
from array import array
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector.utils import iterate

from .display import Display
from .text import count

if TYPE_CHECKING:
    from ..coordinator import DaskVectorEnv

_RECENT_EPISODES = 100
_GYMNASIUM_STYLE = re.compile(r"\x1b\[\d+m(WARN: )?")


class RolloutTotals:
    """The steps so far, and the episodes that have ended."""

    def __init__(self, n_envs: int, total: int) -> None:
        self.total = total
        self.steps = 0
        self.seconds = 0.0
        #: For each environment, the restarts that its steps have reported.
        self.restarts = np.zeros(n_envs, int)
        #: When whole episodes are sampled: how many have ended, and how many are wanted.
        self.sampled: tuple[int, int] | None = None
        self._returns, self._lengths = array("d"), array("q")
        self._return, self._length = np.zeros(n_envs), np.zeros(n_envs, int)

    def add(self, rewards: np.ndarray, ended: np.ndarray, lost: list[int]) -> None:
        """Count a step of the first environments. A ``lost`` one's step and episode are dropped."""
        n = len(rewards)
        self._return[:n] += rewards
        self._length[:n] += 1
        self.steps += n - len(lost)
        for index in ended.nonzero()[0].tolist():
            if index not in lost:
                self._returns.append(self._return[index])
                self._lengths.append(self._length[index])
            self._return[index] = self._length[index] = 0

    def begin(self, starting: np.ndarray) -> None:
        """Drop the unfinished episodes of the environments that are starting afresh."""
        self._return[starting] = self._length[starting] = 0

    def add_episodes(self, returns: np.ndarray, lengths: np.ndarray) -> None:
        self._returns.extend(returns.tolist())
        self._lengths.extend(lengths.tolist())
        self.steps += int(lengths.sum())

    def summary(self) -> dict[str, Any]:
        episodes = len(self._lengths)  # Ctrl-C may have come between the two appends
        returns = _statistics(self._returns[:episodes])
        return {
            "score": returns["mean"],
            "metric": "mean_return",
            "steps": self.steps,
            "seconds": self.seconds,
            "steps_per_second": self._rate(),
            "episodes": episodes,
            "returns": returns,
            "lengths": _statistics(self._lengths),
            "restarts": int(self.restarts.sum()),
        }

    def figures(self) -> list[tuple[float | None, str]]:
        if self.sampled:
            done, wanted = self.sampled
            return [(done / wanted, f"{done:,} of {count(wanted, 'episode')}")]
        episodes = count(len(self._lengths), "episode")
        if recent := self._returns[-_RECENT_EPISODES:]:
            episodes += f", mean return {sum(recent) / len(recent):.5g} in the last {len(recent)}"
        return [
            (self.steps / self.total, f"{self.steps:,} of {count(self.total, 'step')}"),
            (None, f"{self._rate():,.0f} steps/s"),
            (None, episodes),
        ]

    def _rate(self) -> float:
        return self.steps / self.seconds if self.seconds else 0.0


class RolloutDisplay(Display):
    """Shows the figures of ``totals`` while that is set."""

    totals: RolloutTotals | None = None

    def notice(self, text: str) -> None:
        super().notice(_GYMNASIUM_STYLE.sub("", text))

    def restarted(self, index: int) -> None:
        self.notice(f"environment {index} was lost and restarted, without its episode")

    def _figures(self) -> list[tuple[float | None, str]]:
        return totals.figures() if (totals := self.totals) else []


def step_randomly(
    envs: DaskVectorEnv, totals: RolloutTotals, seed: int, display: RolloutDisplay
) -> None:
    """Take random actions until ``totals`` has its steps.

    ``envs`` must reset in the same step, so that no reset is counted as one.
    """
    envs.action_space.seed(seed + envs.num_envs)  # the seeds below it are the environments'
    envs.reset(seed=seed)
    totals.restarts[:] = envs.fleet.restarts
    began = time.perf_counter()
    while (left := totals.total - totals.steps) > 0:
        actions = envs.action_space.sample()
        if left >= envs.num_envs:
            _, rewards, terminated, truncated, infos = envs.step(actions)
            crashed = infos.get("crashed")
        else:
            first = list(islice(iterate(envs.action_space, actions), left))
            _, rewards, terminated, truncated, each = envs.fleet.step(
                first, range(left), autoreset=True
            )
            crashed = [info.get("crashed") for info in each]
        lost: list[int] = []
        if crashed is not None and truncated.any():
            restarts = envs.fleet.restarts  # a simulator may have a "crashed" of its own
            cut = truncated.nonzero()[0].tolist()
            lost = [i for i in cut if restarts[i] > totals.restarts[i] and crashed[i]]
            for index in lost:
                totals.restarts[index] = restarts[index]
                display.restarted(index)
        totals.add(rewards, terminated | truncated, lost)
        totals.seconds = time.perf_counter() - began


def _statistics(values: array[Any]) -> dict[str, float | None]:
    """Mean, deviation and range. Each is None if there are no values or JSON can't hold it."""
    if not values:
        return dict.fromkeys(("mean", "std", "min", "max"))
    data = np.array(values)
    with np.errstate(all="ignore"):
        figures = {"mean": data.mean(), "std": data.std(), "min": data.min(), "max": data.max()}
    return {name: value.item() if np.isfinite(value) else None for name, value in figures.items()}
