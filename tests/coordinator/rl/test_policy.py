import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from driftsync.common.errors import InputError
from driftsync.coordinator import ImpalaSettings, Policy, PPOSettings, train_policy
from driftsync.coordinator.rl.designs import initial_agent, recipe_for

from .simple_envs import Aim, Noise

KINDS = {
    "ppo": PPOSettings(hidden=[8]),
    "impala": ImpalaSettings(hidden=[8]),
    "lstm": ImpalaSettings(hidden=[8], lstm=4),
}


class Fixed(Aim):
    """Every episode shows the same observations."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


def random_policy(kind="ppo", make=Fixed):
    env = recipe_for(make, KINDS[kind].algo).build(0)
    agent = initial_agent(KINDS[kind], env.observation_space, env.action_space, None, None)
    state = agent.get_state()
    state[: agent.n_weights] = np.random.default_rng(1).normal(0, 0.2, agent.n_weights)
    return Policy(agent.design, state, make, None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_by_hand_plays_as_evaluation_does(kind):
    policy, env, returns = random_policy(kind), Fixed(), []
    for _ in range(2):
        policy.reset()
        seen, reward, ended, total = env.reset()[0], 0, False, 0
        while not ended:
            seen, reward, ended, _, _ = env.step(policy(seen, reward=reward))
            total += reward
        returns.append(total)
    assert policy.evaluate(2, n_envs=1).total_rewards == pytest.approx(returns, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_of_a_batch_has_its_own_memory_and_reset(kind):
    rng, batched = np.random.default_rng(0), random_policy(kind)
    singles = [random_policy(kind) for _ in range(3)]
    for _ in range(8):
        seen, rewards, ended = rng.normal(size=(3, 1)), rng.normal(size=3), rng.random(3) < 0.3
        wanted = [one(seen[i], reward=rewards[i]) for i, one in enumerate(singles)]
        np.testing.assert_allclose(batched(seen, reward=rewards), wanted, atol=1e-5)
        batched.reset(ended)
        for i in np.flatnonzero(ended):
            singles[i].reset()


@pytest.mark.parametrize("kind", KINDS)
def test_only_impala_remembers_and_reset_makes_it_forget(kind):
    policy = random_policy(kind)
    first, second = policy([0.5]), policy([0.5])
    assert (first == second) == (kind == "ppo")
    policy.reset()
    assert policy([0.5]) == first


def test_reset_refuses_positions_in_place_of_a_mask():
    policy = random_policy("lstm")
    policy(np.zeros((3, 1)))
    with pytest.raises(ValueError, match="true or false for each of 3"):
        policy.reset([0])


def test_random_actions_vary_and_follow_the_seed():
    policy, draws = random_policy(), []
    for seed in 1, 1, 2:
        policy.reset(seed=seed)
        draws.append(policy(np.zeros((4, 1)), deterministic=False).ravel().tolist())
    assert draws[0] == draws[1] != draws[2]
    assert len(set(draws[0])) > 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_policy_acts_the_same(kind):
    policy = random_policy(kind)
    twin = pickle.loads(pickle.dumps(policy))
    assert [twin([x]) for x in (0.1, -0.7)] == [policy([x]) for x in (0.1, -0.7)]
    assert twin.evaluate(1).total_rewards == policy.evaluate(1).total_rewards


PAIR = spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("space", "seen", "message"),
    [
        (spaces.Box(0, 1, (2,)), [1, 2, 3], r"shape \(3,\) is neither \(2,\) nor a batch"),
        (spaces.Box(0, 1, (2,)), (np.zeros(2), {}), "takes observations of Box"),
        (PAIR, {"a": 1}, "'b'"),
        (PAIR, {"a": 1, "b": [1, 0]}, "different numbers of rows"),
        (spaces.Box(0, 255, (5, 5), np.uint8), np.full((5, 5), 0.5), "whole numbers"),
        (spaces.Discrete(3, start=1), 0, "outside"),
        (spaces.MultiDiscrete([2, 3]), [2, 0], "outside"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused(space, seen, message):
    with pytest.raises(ValueError, match=message):
        random_policy(make=lambda: Noise(space))(seen)


def test_evaluation_follows_its_seed_and_takes_another_environment_that_fits():
    policy = random_policy()
    first, again, other = (policy.evaluate(3, Aim, seed=s).total_rewards for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert len(set(first)) == 3
    with pytest.raises(InputError, match="the policy is for the spaces"):
        policy.evaluate(1, lambda: gym.make("CartPole-v1"))
    policy.env = None
    with pytest.raises(InputError, match="name it again"):
        policy.evaluate()


def test_an_environment_can_be_named_by_its_function():
    policy = train_policy(Aim, steps=8, sites=1, n_envs=2, unroll=4, backend="simulator")
    named = policy.evaluate(2, f"{Aim.__module__}:Aim")
    assert named.total_rewards.tolist() == policy.evaluate(2).total_rewards.tolist()
