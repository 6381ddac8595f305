"""`sample` and `unroll` against plain loops."""

import heapq
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from driftsync.coordinator import EpisodeSampler
from driftsync.workers.envs import batches, host_context, wire
from tests.coordinator.envs.test_vector_traffic import overhear
from tests.coordinator.sampling.worlds import (
    PARAMS,
    Mixed,
    Walk,
    assert_plain,
    inline,
    linear,
    noisy,
    plain,
    recurrent,
)

PLACES = ["hosts", "caller"]


@pytest.mark.parametrize(
    ("n_hosts", "isolation", "n_envs"),
    [(1, "host", 7), (2, "host", 7), (5, "host", 7), (2, "process", 2)],
)
def test_episodes_equal_those_of_a_plain_loop(client, n_hosts, isolation, n_envs):
    with EpisodeSampler(Walk, n_envs, client, n_hosts=n_hosts, isolation=isolation) as sampler:
        for policy in linear, noisy, recurrent:
            for run_on, n in ("hosts", 23), ("hosts", 1), ("caller", 8):
                episodes = sampler.sample(
                    policy, n, PARAMS, seed=5, initial_state=1.0, run_on=run_on
                )
                assert_plain(episodes, range(5, 5 + n), policy)


def test_episodes_that_arrive_a_step_at_a_time_are_the_same(monkeypatch):
    monkeypatch.setattr(host_context, "_INTERVAL_SECONDS", 0)
    with inline(Walk) as sampler:
        episodes = sampler.sample(recurrent, 11, PARAMS, initial_state=1.0)
    assert_plain(episodes, range(11), recurrent)
    np.testing.assert_equal(episodes.extras, {"double": 2 * episodes.actions})


@pytest.mark.parametrize("run_on", PLACES)
def test_a_torch_policy_takes_tensors_and_gives_tensors(run_on):
    torch = pytest.importorskip("torch")

    def policy(observations, params):
        actions = linear(torch.as_tensor(observations), torch.as_tensor(params["weights"]))
        return actions, {"value": -actions}

    params = {"weights": torch.tensor(PARAMS, requires_grad=True)}
    with inline(Walk) as sampler:
        episodes = sampler.sample(policy, 5, params, run_on=run_on)
    assert_plain(episodes, range(5))
    np.testing.assert_array_equal(episodes.extras["value"], -episodes.actions)


@pytest.mark.parametrize("run_on", PLACES)
def test_dicts_tuples_and_text_are_observed_and_acted(run_on):
    pair = spaces.Tuple([spaces.Text(4), spaces.Dict(n=spaces.Discrete(5))])
    env = Mixed(spaces.Dict(box=spaces.Box(0, 1, (2,)), pair=pair), pair)
    with inline(partial(Mixed, env.observation_space, pair)) as sampler:
        episodes = sampler.sample(lambda seen, params: seen["pair"], 7, run_on=run_on)
    expected = []
    for seed in range(7):
        seen, ended = env.reset(seed=seed)[0], False
        while not ended:
            after, reward, ended, truncated, info = env.step(seen["pair"])
            expected.append((seen, seen["pair"], reward, after, ended, truncated, info))
            seen = after
    np.testing.assert_equal(episodes.transitions(), expected)


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_returns_and_masks_match_a_direct_computation(gamma):
    with inline(Walk) as sampler:
        episodes = sampler.sample(linear, 12, PARAMS, gamma)
    returns, mask = np.zeros((9, 12)), np.zeros((9, 12), bool)
    for j in range(12):
        rewards = plain(Walk(), j)["rewards"]
        for t in range(len(rewards)):
            returns[t, j], mask[t, j] = sum(r * gamma**k for k, r in enumerate(rewards[t:])), True
    np.testing.assert_allclose(episodes.returns, returns)
    np.testing.assert_array_equal(episodes.mask, mask)
    assert not episodes.observations[~mask].any()


def test_the_mean_length_is_unbiased_where_that_of_the_first_to_finish_is_not():
    n, rounds, rng = 8, 40, np.random.default_rng(0)
    with inline(partial(Walk, (1, 41)), n) as sampler:
        ours = [sampler.sample(linear, n, [0, 0], seed=n * i).lengths for i in range(rounds)]
    naive = []
    for _ in range(rounds):
        running = sorted((length, length) for length in rng.choice([1, 41], n))
        for length in rng.choice([1, 41], n):
            naive.append(heapq.heapreplace(running, (running[0][0] + length, length))[1])
    assert abs(np.mean(ours) - 21) < 3 * 20 / np.sqrt(n * rounds) < abs(np.mean(naive) - 21)


def test_a_batch_is_one_message_each_way_and_only_a_changed_policy_travels(monkeypatch):
    monkeypatch.setattr(host_context, "_INTERVAL_SECONDS", 1000)
    weights = np.zeros(10_000)

    def policy(observations, params):
        return linear(observations, params + weights[:2])

    with inline(Walk, 6, n_hosts=3) as sampler:
        commands, replies = overhear(sampler)
        for change, travels in (0, True), (0, False), (1, True), (0, False), (-1, False):
            weights += change
            params = PARAMS * (len(commands) + 1) / 8
            del commands[:], replies[:]
            episodes = sampler.sample(policy, 20, params)
            assert_plain(episodes, range(20), params=params + weights[:2])
            sent = [wire.read(command)[1] for command in commands]
            assert sent == (["keep", "work"] if travels else ["work"]) * 3
            assert len(replies) == len(commands)
            assert sum(map(len, commands)) // weights.nbytes == 3 * travels


def test_more_policies_than_a_host_holds_take_turns():
    with inline(Walk) as sampler:
        for k in [*range(6), 0, 5, 2, 1]:
            episodes = sampler.sample(lambda seen, params, k=k: linear(seen, k * PARAMS), 2)
            assert_plain(episodes, range(2), params=k * PARAMS)


@pytest.mark.parametrize("run_on", PLACES)
def test_consecutive_unrolls_equal_a_vector_environment(client, run_on):
    oracle = SyncVectorEnv([Walk] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    seen, _ = oracle.reset(seed=4)
    state, returns, starts = np.ones(3), np.zeros(3), np.ones(3, bool)
    with EpisodeSampler(Walk, 3, client, side_observation="place") as sampler:
        for n_steps, seed in (7, 4), (1, None), (12, None):
            params, finals = PARAMS / n_steps, {}
            got = sampler.unroll(
                recurrent, n_steps, params, seed=seed, initial_state=1.0, run_on=run_on
            )
            np.testing.assert_equal(got.state, state)
            for t in range(n_steps):
                actions = recurrent(seen, params, state)[0].copy()
                expected = {"observations": seen, "starts": starts, "actions": actions}
                seen, rewards, terminations, truncations, _ = oracle.step(actions)
                returns, starts = returns + rewards, terminations | truncations
                expected |= {
                    "rewards": rewards,
                    "terminations": terminations,
                    "truncations": truncations,
                    "running_returns": returns,
                    "extras": {"double": 2 * actions},
                }
                row = {name: batches.take(getattr(got, name), t) for name in expected}
                np.testing.assert_equal(row, expected)
                returns[starts], state[starts] = 0, 1
                for i in np.flatnonzero(~starts):
                    np.testing.assert_equal(got.infos[i][t], {"place": seen[i]})
                for i in np.flatnonzero(starts):
                    finals[t, i] = got.infos[i][t]["place"]
            np.testing.assert_equal((got.observations[-1], got.starts[-1]), (seen, starts))
            np.testing.assert_equal(got.final_observations, finals)
            np.testing.assert_equal(got.side_observations, got.observations)
        assert finals
        assert sampler.unroll(linear, 1, PARAMS, run_on=run_on).state is None


def test_an_unroll_ends_episodes_as_a_vector_environment_and_starts_afresh_after_a_sample():
    oracle = SyncVectorEnv([partial(Copying, (4,))] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    oracle.reset(seed=0)
    with inline(partial(Walk, (4,))) as sampler:
        got = sampler.unroll(linear, 5, PARAMS, seed=0)
        finals = [oracle.step(actions)[4] for actions in got.actions][3]["final_obs"]
        np.testing.assert_equal(got.final_observations, {(3, i): finals[i] for i in range(3)})
        np.testing.assert_allclose(got.episode_returns, got.rewards[:4].sum(0))
        assert not sampler.unroll(linear, 1, PARAMS).starts[0].any()
        sampler.sample(linear, 1, PARAMS)
        assert sampler.unroll(linear, 1, PARAMS).starts[0].all()


class Copying(Walk):
    def step(self, action):
        seen, *rest = super().step(action)
        return seen.copy(), *rest
