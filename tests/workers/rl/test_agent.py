"""The parts of an agent against torch and NumPy."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Normal

from driftsync.workers.rl.adam import Adam
from driftsync.workers.rl.agent import Agent
from driftsync.workers.rl.heads import head_for
from driftsync.workers.rl.inputs import ObservationEncoder, image_axes

from .helpers import agent_for


def loss_of(network, seed):
    outputs, values = network(torch.randn(5, 2, generator=torch.Generator().manual_seed(seed)))
    return outputs.square().mean() + (values - 1).square().mean()


@pytest.mark.parametrize("max_norm", [0.1, 1000])
def test_adam_takes_the_steps_of_torchs_own(max_norm):
    agent = agent_for()
    agent.network.value[0].bias.requires_grad_(False)
    twin, adam = copy.deepcopy(agent.network), Adam(agent, max_norm)
    oracle = torch.optim.Adam(twin.parameters(), eps=1e-5)
    for step in range(20):
        rate = oracle.param_groups[0]["lr"] = 0.02 / (1 + step)
        adam.step(loss_of(agent.network, step), rate)
        oracle.zero_grad()
        loss_of(twin, step).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), max_norm)
        oracle.step()
    torch.testing.assert_close(agent.network.state_dict(), twin.state_dict())


def test_adam_goes_on_from_saved_moments():
    agent = agent_for()
    adam = Adam(agent, 1)
    adam.step(loss_of(agent.network, 0), 0.1)
    later = Agent(agent.design, agent.get_state())
    resumed = Adam(later, 1)
    resumed.set_moments(adam.get_moments(), adam.count)
    adam.step(loss_of(agent.network, 1), 0.1)
    resumed.step(loss_of(later.network, 1), 0.1)
    np.testing.assert_array_equal(later.get_state(), agent.get_state())


def test_a_gradient_that_is_not_finite_leaves_the_weights_alone():
    agent = agent_for()
    before = agent.get_state()
    with pytest.raises(FloatingPointError, match="no longer finite"):
        Adam(agent, 1).step(loss_of(agent.network, 0) * np.nan, 0.1)
    np.testing.assert_array_equal(agent.get_state(), before)


def test_building_an_agent_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    agent_for()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("space", "counts"),
    [
        (spaces.Discrete(4, start=-2), [4]),
        (spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[1, 0], [-1, 5]]), [2, 3, 4, 1]),
        (spaces.MultiBinary([1, 3]), [2, 2, 2]),
    ],
)
def test_choices_are_categorical(space, counts):
    head, rng = head_for(space, "ppo"), np.random.default_rng(0)
    outputs = np.tile(rng.normal(size=sum(counts)).astype(np.float32), (5000, 1))
    draws, log_probs = head.draw(outputs, rng)
    parts = [Categorical(logits=part) for part in torch.tensor(outputs[0]).split(counts)]
    wanted = sum(part.log_prob(torch.tensor(draws[:, i])) for i, part in enumerate(parts))
    scored, entropy = head.score(torch.tensor(outputs), torch.tensor(draws))
    np.testing.assert_allclose(log_probs, wanted, atol=1e-5)
    np.testing.assert_allclose(scored, wanted, atol=1e-5)
    torch.testing.assert_close(entropy, sum(part.entropy() for part in parts))
    for column, part in zip(draws.T, parts, strict=True):
        np.testing.assert_allclose(np.bincount(column) / 5000, part.probs, atol=0.025)
    assert head.best(outputs[:1])[0].tolist() == [part.mode for part in parts]
    assert all(map(space.contains, head.actions(draws[:100])))


def test_continuous_actions_are_normal_and_then_scaled_and_clipped():
    space = spaces.Box(np.float32([2, -np.inf, 0]), np.float32([6, np.inf, np.inf]))
    head, rng = head_for(space, "ppo"), np.random.default_rng(0)
    head.log_std.data = torch.tensor([-1, 0, 0.5])
    outputs = rng.normal(size=(5000, 3)).astype(np.float32)
    draws, log_probs = head.draw(outputs, rng)
    normal = Normal(torch.tensor(outputs), head.log_std.detach().exp())
    wanted = normal.log_prob(torch.tensor(draws)).sum(1)
    scored, entropy = head.score(torch.tensor(outputs), torch.tensor(draws))
    np.testing.assert_allclose(log_probs, wanted, atol=1e-4)
    torch.testing.assert_close(scored, wanted)
    torch.testing.assert_close(entropy, normal.entropy()[0].sum())
    np.testing.assert_allclose((draws - outputs).std(0), normal.stddev[0], rtol=0.05)
    actions = head.actions(np.float32([[0.5, -7, 7], [-3, 7, -7]]))
    assert actions.tolist() == [[5, -7, 7], [2, 7, 0]]


def test_running_statistics_are_those_of_all_that_was_seen():
    rng, wide = np.random.default_rng(0), spaces.Box(-np.inf, np.inf, (2,))
    inputs = ObservationEncoder(
        spaces.Tuple([wide, spaces.Box(0, 1, ()), spaces.Box(0, 9, ())]), True
    )
    far = rng.normal([1000, -3], [5, 0.01], (60, 4, 2)).astype(np.float32)
    unit, (scalar, rewards, discounted) = rng.random((60, 4)), rng.gamma(2, size=(3, 60, 4))
    for start, stop in (0, 5), (5, 30), (30, 31), (31, 60):
        part, share = slice(start, stop), (stop - start) / stop
        seen = far[part], unit[part], scalar[part]
        inputs.update(seen, rewards[part], discounted[part], share)
    found = inputs.prepared((far, unit, scalar))
    exact = far.astype(float)
    np.testing.assert_allclose(found[0], (far - exact.mean((0, 1))) / exact.std((0, 1)), atol=1e-3)
    np.testing.assert_allclose(found[1], unit, atol=1e-6)
    np.testing.assert_allclose(found[2], (scalar - scalar.mean()) / scalar.std(), atol=1e-5)
    assert inputs.reward_scale == pytest.approx(1 / discounted.std())
    assert inputs.mean_reward == pytest.approx(rewards.clip(-1, 1).mean())
    assert inputs.prepared((far * 1000, unit, scalar))[0][0, 0].tolist() == [10, -10]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((84, 84), (0, 1)),
        ((210, 160, 3), (0, 1)),
        ((3, 60, 80), (1, 2)),
        ((7, 7, 20), (0, 1)),
        ((20, 7, 7), (1, 2)),
        ((4, 60, 80, 3), (1, 2)),
        ((4, 3, 60, 80), (2, 3)),
        ((4, 2, 3), None),
        ((128,), None),
    ],
)
def test_an_images_height_and_width_are_found(shape, axes):
    assert image_axes(spaces.Box(0, 255, shape, np.uint8)) == axes


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, np.float64])
def test_an_image_of_any_type_is_scaled_by_its_bounds(dtype):
    inputs = ObservationEncoder(spaces.Box(0, 255, (6, 6, 3), dtype), True)
    found = inputs.prepared(np.full((1, 6, 6, 3), 51, dtype))
    np.testing.assert_allclose(found, np.full((1, 6, 6, 3), 0.2, np.float32), strict=True)


def test_an_image_without_bounds_is_standardised():
    inputs = ObservationEncoder(spaces.Box(-np.inf, np.inf, (6, 6, 1)), True)
    images = np.random.default_rng(0).normal(500, 50, (20, 1, 6, 6, 1))
    inputs.update(images, np.zeros(1), np.zeros(1), 1)
    found = inputs.prepared(images)
    assert (found.mean(), found.std()) == pytest.approx((0, 1), abs=1e-3)


def test_text_of_any_length_and_alphabet_becomes_codes_that_differ_from_padding():
    codes = ObservationEncoder(spaces.Text(3), True).numeric(["", "a\0", "ÿ€😀 and more"])
    assert (codes > 0).sum(1).tolist() == [0, 2, 3]


def test_a_first_reward_after_returns_that_never_varied_is_bounded():
    inputs = ObservationEncoder(spaces.Discrete(2), normalize=True)
    inputs.update(np.zeros((4, 2), int), np.zeros((4, 2)), np.zeros((4, 2)), share=1.0)
    assert inputs.scaled(np.array([0.0, 1.0, -1.0])).tolist() == [0, 10, -10]
