"""Each target against its definition, written out as a sum for one step at a time."""

import numpy as np
import pytest

from driftsync.workers.rl.impala import vtrace
from driftsync.workers.rl.ppo import gae
from driftsync.workers.rl.returns import StepOutcomes, n_step


class Case:
    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.shape = length, width = rng.integers(1, 9), rng.integers(1, 4)
        ends = rng.random((2, length, width)) < rng.choice([0, 0.2, 0.6])
        self.steps = StepOutcomes(rng.normal(size=self.shape), *ends)
        self.values = rng.normal(size=(length + 1, width))
        self.finals = rng.normal(size=self.shape)
        self.gamma = rng.choice([0, 0.5, 0.99, 1])

    def rest_of_episode(self, t, env):
        for time in range(t, self.shape[0]):
            yield time
            if self.steps.terminations[time, env] or self.steps.truncations[time, env]:
                return

    def error(self, t, env, values):
        following = self.finals[t, env] if self.steps.truncations[t, env] else values[t + 1, env]
        following = 0 if self.steps.terminations[t, env] else following
        return self.steps.rewards[t, env] + self.gamma * following - self.values[t, env]


def cases():
    return map(Case, range(100))


def test_gae_is_the_discounted_sum_of_errors_to_the_episodes_end():
    for case in cases():
        lam = case.rng.choice([0, 0.8, 1])
        found = gae(case.steps, case.values, case.finals, case.gamma, lam)
        for t, env in np.ndindex(case.shape):
            terms = [
                (case.gamma * lam) ** (time - t) * case.error(time, env, case.values)
                for time in case.rest_of_episode(t, env)
            ]
            assert found[t, env] == pytest.approx(sum(terms))


def test_vtrace_weighs_each_error_by_the_capped_ratios_before_it():
    for case in cases():
        ratios = np.exp(case.rng.normal(size=case.shape))
        rho_bar, c_bar = case.rng.uniform(0.5, 2, 2)
        rho, c = np.minimum(ratios, rho_bar), np.minimum(ratios, c_bar)
        targets, advantages = vtrace(
            case.steps, case.values, case.finals, ratios, case.gamma, rho_bar, c_bar
        )
        wanted = case.values.copy()
        for t, env in np.ndindex(case.shape):
            for time in case.rest_of_episode(t, env):
                weight = case.gamma ** (time - t) * c[t:time, env].prod() * rho[time, env]
                wanted[t, env] += weight * case.error(time, env, case.values)
        np.testing.assert_allclose(targets, wanted[:-1], atol=1e-12)
        for t, env in np.ndindex(case.shape):
            assert advantages[t, env] == pytest.approx(rho[t, env] * case.error(t, env, wanted))


def test_an_n_step_return_stops_with_its_episode_and_only_termination_ends_it():
    for case in cases():
        n = case.rng.integers(1, 6)
        sums, discounts, last = n_step(case.steps, case.gamma, n)
        for t, env in np.ndindex(case.shape):
            times = list(case.rest_of_episode(t, env))[:n]
            terms = [case.gamma ** (time - t) * case.steps.rewards[time, env] for time in times]
            goes_on = not case.steps.terminations[times[-1], env]
            assert sums[t, env] == pytest.approx(sum(terms))
            assert discounts[t, env] == pytest.approx(goes_on * case.gamma ** len(times))
            assert last[t, env] == times[-1]
