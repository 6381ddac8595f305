"""The parts that the algorithms' returns share, on ``[time, environment]`` arrays.

Termination ends the return. Truncation only ends the episode, so the return goes on with the value
of the observation that the episode ended with.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class StepOutcomes(NamedTuple):
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray

    @property
    def continues(self) -> np.ndarray:
        """Whether the next step is in the same episode."""
        return ~(self.terminations | self.truncations)

    def td_targets(
        self, next_values: np.ndarray, final_values: np.ndarray, gamma: float
    ) -> np.ndarray:
        """rₜ + γV(sₜ₊₁). After a truncation, V(sₜ₊₁) is taken from ``final_values``."""
        next_values = np.where(self.truncations, final_values, next_values)
        return self.rewards + gamma * np.where(self.terminations, 0.0, next_values)


def discounted_sums(terms: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """Sₜ = termsₜ + discountsₜ·Sₜ₊₁."""
    sums = np.array(terms, np.float64)
    for t in range(len(sums) - 2, -1, -1):
        sums[t] += discounts[t] * sums[t + 1]
    return sums


def n_step(steps: StepOutcomes, gamma: float, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each step: its n-step sum of rewards, the discount after it, and the sum's last step.

    A sum stops early at the end of its episode, or of the arrays.
    """
    length, width = steps.rewards.shape
    columns, continues = np.arange(width), steps.continues
    last = np.repeat(np.arange(length)[:, None], width, axis=1)
    sums, discounts = steps.rewards.astype(np.float64), np.full((length, width), gamma)
    for _ in range(n - 1):
        more = continues[last, columns] & (last < length - 1)
        last = last + more
        sums = sums + more * discounts * steps.rewards[last, columns]
        discounts = np.where(more, discounts * gamma, discounts)
    return sums, discounts * ~steps.terminations[last, columns], last
