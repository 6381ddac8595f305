import numpy as np
import pytest
import torch

from driftsync.workers.envs import batches
from driftsync.workers.rl.networks import Network, RecurrentNetwork
from driftsync.workers.rl.ppo import gae
from driftsync.workers.rl.rollouts import flat, join_rollouts

from .helpers import agent_for, collect, collector_for


def test_a_reset_is_never_a_transition():
    collector = collector_for(agent_for())
    (first, early), (second, late) = collect(collector, 4), collect(collector, 3)
    assert first.observations[:, 0].tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1]]
    assert second.observations[:, 0].tolist() == [[1, 1], [1, 2], [2, 0], [2, 1]]
    assert [*first.rewards[:, 0], *second.rewards[:, 0]] == [1, 2, 3, 1, 2, 3, 1]
    assert first.starts[:, 0].tolist() == [True, False, False, True, False]
    assert first.discounted[:, 0] == pytest.approx([1, 2.9, 5.61, 1])
    assert early == late == [(6, 3), (6, 3)]


def test_truncation_bootstraps_from_the_final_observation_and_termination_does_not():
    agent = agent_for()
    rollout, _ = collect(collector_for(agent, n_envs=4), 6)
    assert rollout.finals.tolist() == [[1, 3], [3, 3], [1, 3], [3, 3]]
    values = agent.infer(flat(rollout.observations))[1].reshape(7, 4)
    targets = gae(rollout.steps(), values, rollout.bootstraps(agent), 0.9, 1) + values[:-1]
    one, three = 3 + 0.9 * agent.infer(np.float32([[1, 3], [3, 3]]))[1]
    np.testing.assert_allclose(targets[[2, 5]], [[3, one, 3, three], [one, 3, three, 3]], 1e-5)


def test_each_step_keeps_the_log_probability_of_the_weights_that_took_it():
    agent, wanted = agent_for(), []
    collector, state = collector_for(agent), agent.get_state()
    for time in range(3):
        state[: agent.n_weights] *= -1.5
        agent.set_state(state)
        wanted.append(torch.tensor(agent.infer(np.float32([[0, time], [1, time]]))[0]))
        collector.step()
    rollout, _ = collector.take()
    wanted = torch.stack(wanted).log_softmax(-1).gather(-1, torch.tensor(rollout.draws))
    np.testing.assert_allclose(rollout.scores, wanted[..., 0], atol=1e-5)


def test_impala_sees_the_previous_action_and_clipped_reward_of_the_same_episode_only():
    rollout, _ = collect(collector_for(agent_for("impala"), n_envs=4), 7)
    seen, goes_on = rollout.observations, ~rollout.starts[1:]
    assert rollout.draws[~goes_on].any()
    np.testing.assert_array_equal(seen["previous_action"][1:], rollout.draws[..., 0] * goes_on)
    np.testing.assert_array_equal(seen["previous_reward"][1:], goes_on)


def unrolled(agent, observations, state, starts):
    memory = tuple(map(agent.tensor, state))
    with torch.no_grad():
        return agent.network(agent.tensors(observations), memory, agent.tensor(starts))[:2]


def test_an_lstm_acts_step_by_step_as_its_pass_over_an_unroll_says():
    agent = agent_for("impala", RecurrentNetwork, lstm=5)
    collector = collector_for(agent)
    for _ in range(3):  # the later unrolls begin within an episode
        rollout, _ = collect(collector, 4)
        outputs, _ = unrolled(agent, rollout.observations, rollout.state, rollout.starts)
        log_probs, _ = agent.head.score(outputs[:-1], torch.tensor(rollout.draws))
        np.testing.assert_allclose(rollout.scores, log_probs, atol=1e-5)


def test_an_lstm_remembers_its_own_episode_and_no_other():
    agent = agent_for("impala", RecurrentNetwork, lstm=5)
    seen = collect(collector_for(agent), 4)[0].observations
    starts = np.zeros((5, 2), bool)
    starts[2, 0] = True
    _, whole = unrolled(agent, seen, agent.initial_state(2), starts)
    rest = batches.take(seen, slice(2, None))
    _, afresh = unrolled(agent, rest, agent.initial_state(2), np.zeros((3, 2), bool))
    np.testing.assert_allclose(whole[2:, 0], afresh[:, 0], atol=1e-6)
    assert abs(whole[2, 1] - afresh[0, 1]) > 1e-3


def test_an_lstm_values_a_truncation_with_the_memory_of_that_episode():
    agent = agent_for("impala", RecurrentNetwork, lstm=5)
    rollout, _ = collect(collector_for(agent), 3)
    seen = batches.each_leaf(
        lambda leaf, final: np.concatenate([leaf[:3, 1:], final[None]]),
        rollout.observations,
        rollout.finals,
    )
    _, values = unrolled(agent, seen, agent.initial_state(1), np.zeros((4, 1), bool))
    assert rollout.bootstraps(agent)[2] == pytest.approx([0, values[3, 0].item()], abs=1e-5)


@pytest.mark.parametrize("network", [Network, RecurrentNetwork])
def test_rollouts_side_by_side_keep_their_own_columns(network):
    agent = agent_for("impala", network)
    narrow, wide = (collect(collector_for(agent, n), 6)[0] for n in (2, 3))
    both = join_rollouts([narrow, wide], agent)
    np.testing.assert_array_equal(both.bootstraps(agent)[:, 2:], wide.bootstraps(agent))
    np.testing.assert_array_equal(both.draws[:, :2], narrow.draws)
    assert both.observations["observation"].shape == (7, 5, 2)
    assert [len(part) for part in both.state or ()] == [5, 5] * agent.recurrent
