import numpy as np
import pytest

from driftsync.workers.rl.apex import ApexShard, exploration_rates
from driftsync.workers.rl.off_policy import shard_capacity
from driftsync.workers.rl.settings import ApexSettings

from .helpers import agent_for, collect, collector_for


def q_of(agent, observation):
    (advantages,), (value,), _ = agent.infer(np.float32([observation]))
    return value + advantages - advantages.mean()


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_shard_stores_n_step_transitions_with_their_errors_as_first_priorities(n):
    agent = agent_for("apex")
    agent.inputs.statistics[-2] = 4  # the variance of returns, so rewards count half
    settings = ApexSettings(n_envs=3, n_step=n, gamma=0.9, alpha=0.7, epsilon=1, batch_size=5000)
    shard = ApexShard(agent, settings, 0, 1, [0])
    rollout, _ = collect(collector_for(agent, 3, choose=shard.choose), 7)
    summary, sample = shard.add(rollout), shard.sample()
    keys, rows = np.unique(sample.keys, return_index=True)
    assert summary.size == len(keys) == 21
    for key, row in zip(keys, rows, strict=True):
        seen, (action,), total, discount, following = (part[row] for part in sample.transitions)
        t, env = divmod(key, 3)
        episode, time = env + t // 3, t % 3
        taken = min(n, 3 - time, 7 - t)
        assert (seen.tolist(), action) == ([episode, time], rollout.draws[t, env, 0])
        assert total == pytest.approx(sum(0.9**i * (time + 1 + i) for i in range(taken)))
        if time + taken == 3 and episode % 2 == 0:
            assert discount == 0
        else:
            assert discount == pytest.approx(0.9**taken)
            assert following.tolist() == [episode, time + taken]
        error = total / 2 + discount * q_of(agent, following).max() - q_of(agent, seen)[action]
        assert sample.priorities[row] == pytest.approx((abs(error) + 1e-4) ** 0.7, rel=1e-3)


def test_actors_share_one_ladder_of_exploration_rates():
    settings = ApexSettings(n_envs=4, epsilon=0.4)
    rates = np.stack([exploration_rates(settings, actor, 2) for actor in range(2)], 1)
    assert rates.ravel() == pytest.approx(0.4 ** np.arange(1, 9))
    assert exploration_rates(ApexSettings(n_envs=1, epsilon=0.4), 0, 1).tolist() == [0.4]
    own = ApexSettings(n_envs=2, epsilons=[0.5, 0.1])
    assert exploration_rates(own, 1, 2).tolist() == [0.1, 0.1]


@pytest.mark.parametrize(
    ("decay", "steps", "rate"), [(0, 0, 0.2), (100, 0, 1), (100, 50, 0.6), (100, 900, 0.2)]
)
def test_exploration_falls_from_one_to_the_actors_rate(decay, steps, rate):
    settings = ApexSettings(n_envs=20_000, epsilons=[0.2], epsilon_decay_steps=decay)
    shard = ApexShard(agent_for("apex"), settings, 0, 1, [0])
    shard.decay_exploration(steps)
    actions, q = shard.choose(np.tile([-1.0, 1], (20_000, 1)), np.full(20_000, 5.0))
    assert (actions == 0).mean() == pytest.approx(rate / 2, abs=0.015)
    np.testing.assert_array_equal(q, 4 + 2 * actions[:, 0])


def test_the_shards_capacities_add_up_to_the_total():
    for total, n in (7, 7), (10, 3), (100_000, 7), (5, 1):
        shares = [shard_capacity(total, actor, n) for actor in range(n)]
        assert sum(shares) == total
        assert max(shares) - min(shares) <= 1
