"""Targets for learning, from ``[time, environment]`` arrays of real transitions.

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


def gae(
    steps: StepOutcomes, values: np.ndarray, final_values: np.ndarray, gamma: float, lam: float
) -> np.ndarray:
    """Aₜ = δₜ + γλ·Aₜ₊₁, with δₜ = rₜ + γV(sₜ₊₁) − V(sₜ). ``values`` has T + 1 rows."""
    errors = _one_step(steps, values[1:], final_values, gamma) - values[:-1]
    return _traced(errors, gamma * lam * _goes_on(steps))


def vtrace(
    steps: StepOutcomes,
    values: np.ndarray,
    final_values: np.ndarray,
    ratios: np.ndarray,
    gamma: float,
    rho_bar: float,
    c_bar: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The targets vₜ, and the advantages ρₜ(rₜ + γvₜ₊₁ − V(sₜ)). ``ratios`` are π/μ.

    vₜ − V(sₜ) = ρₜδₜ + γcₜ(vₜ₊₁ − V(sₜ₊₁)), with ρₜ = min(ρ̄, π/μ) and cₜ = min(c̄, π/μ).
    """
    rho, now = np.minimum(ratios, rho_bar), values[:-1]
    errors = rho * (_one_step(steps, values[1:], final_values, gamma) - now)
    targets = now + _traced(errors, gamma * np.minimum(ratios, c_bar) * _goes_on(steps))
    following = np.concatenate([targets[1:], values[-1:]])
    return targets, rho * (_one_step(steps, following, final_values, gamma) - now)


def n_step(steps: StepOutcomes, gamma: float, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each step: the discounted sum of up to n rewards, the discount of what follows, and
    the time of the last step in the sum. A sum stops with its episode, or with the arrays.
    """
    length, width = steps.rewards.shape
    columns, goes_on = np.arange(width), _goes_on(steps)
    last = np.repeat(np.arange(length)[:, None], width, axis=1)
    sums, discounts = steps.rewards.astype(np.float64), np.full((length, width), gamma)
    for _ in range(n - 1):
        more = goes_on[last, columns] & (last < length - 1)
        last = last + more
        sums = sums + more * discounts * steps.rewards[last, columns]
        discounts = np.where(more, discounts * gamma, discounts)
    return sums, discounts * ~steps.terminations[last, columns], last


def _goes_on(steps: StepOutcomes) -> np.ndarray:
    return ~(steps.terminations | steps.truncations)


def _one_step(
    steps: StepOutcomes, following: np.ndarray, final_values: np.ndarray, gamma: float
) -> np.ndarray:
    following = np.where(steps.truncations, final_values, following)
    return steps.rewards + gamma * np.where(steps.terminations, 0.0, following)


def _traced(errors: np.ndarray, decay: np.ndarray) -> np.ndarray:
    sums = np.array(errors, np.float64)
    for t in range(len(sums) - 2, -1, -1):
        sums[t] += decay[t] * sums[t + 1]
    return sums
