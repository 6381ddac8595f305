"""One gradient step of PPO and of SAC, against the same in `torch.distributions`."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sklearn.metrics import explained_variance_score
from torch.distributions import Categorical, Normal, TanhTransform, TransformedDistribution

from driftsync.workers.rl.adam import Adam
from driftsync.workers.rl.agent import Agent, Design
from driftsync.workers.rl.diagnostics import LearningFigures
from driftsync.workers.rl.networks import Network
from driftsync.workers.rl.ppo import ppo_update
from driftsync.workers.rl.replay import Transitions
from driftsync.workers.rl.rollouts import flat
from driftsync.workers.rl.sac import SoftActorCritic
from driftsync.workers.rl.settings import PPOSettings, SACSettings

from .helpers import agent_for, collect, collector_for


def test_ppos_diagnostics_compare_the_weights_with_those_that_played():
    agent, rng, diagnostics = agent_for(), np.random.default_rng(0), LearningFigures()
    rollout, _ = collect(collector_for(agent, 4000), 1)
    seen = agent.tensors(flat(rollout.observations[:1]))
    with torch.no_grad():
        old = Categorical(logits=agent.network(seen)[0])
        agent.network.outputs[-1].bias += torch.tensor([0.35, 0, -0.1])
        outputs, values = agent.network(seen)
    new, draws = Categorical(logits=outputs), torch.tensor(rollout.draws).ravel()
    ratios = (new.log_prob(draws) - old.log_prob(draws)).exp()
    rollout = rollout._replace(rewards=values.numpy()[None] + rng.normal(0, 0.01, (1, 4000)))
    settings = PPOSettings(epochs=1, minibatches=1, gamma=0, normalize_rewards=False)
    next(ppo_update(agent, Adam(agent, 1), rollout, settings, 0.1, rng, diagnostics))
    figures = diagnostics.take()
    assert figures.pop("approx_kl") == pytest.approx(
        torch.distributions.kl_divergence(old, new).mean().item(), rel=0.1
    )
    assert figures == pytest.approx(
        {
            "clip_fraction": ((ratios - 1).abs() > 0.2).float().mean().item(),
            "entropy": new.entropy().mean().item(),
            "explained_variance": explained_variance_score(rollout.rewards[0], values),
        },
        abs=1e-3,
    )
    assert 0 < figures["clip_fraction"] < 1


def test_sac_takes_the_steps_of_the_papers_three_losses():
    settings, rng = SACSettings(hidden=[8], tau=0.3, temperature=0.4), np.random.default_rng(0)
    seen, actions = spaces.Box(-1, 1, (3,)), spaces.Box(-2, 2, (2,))
    agent = Agent(Design("sac", seen, actions, Network, settings.network_options()))
    agent.weights += torch.tensor(rng.normal(0, 0.2, agent.n_weights), dtype=torch.float32)
    sac = SoftActorCritic(agent, Adam(agent, settings.max_grad_norm), settings)
    policy, critics, targets = map(copy.deepcopy, (agent.network, sac.critics, sac.targets))
    log_temperature = torch.tensor(0.4).log().requires_grad_()
    adams = [
        torch.optim.Adam(own, 0.01, eps=1e-5)
        for own in (critics.parameters(), policy.parameters(), [log_temperature])
    ]

    def act(observations, noise):
        means, log_std = policy(observations)[0].chunk(2, -1)
        squash, gaussian = TanhTransform(cache_size=1), Normal(means, log_std.exp())
        draws = squash(means + gaussian.scale * noise)
        return draws, TransformedDistribution(gaussian, squash).log_prob(draws).sum(-1)

    for step in range(3):
        shapes = (32, 3), (32, 2), (32,), (32,), (32, 3)
        batch = Transitions(*(rng.uniform(-1, 1, shape).astype("f4") for shape in shapes))
        loss, _ = sac.step(batch, 0.01, np.random.default_rng(step), LearningFigures())
        noise = torch.tensor(np.random.default_rng(step).standard_normal((2, 32, 2), np.float32))
        now, played, sums, discounts, later = map(torch.tensor, batch)
        temperature = log_temperature.exp().item()
        next_draws, next_log_probs = act(later, noise[0])
        soft = torch.minimum(*targets(later, next_draws)) - temperature * next_log_probs
        wanted = (sums + discounts * soft).detach()
        draws, log_probs = act(now, noise[1])
        for number, adam in enumerate(adams):
            if number == 0:
                own = sum((q - wanted).square().mean() for q in critics(now, played)) / 2
                assert loss == pytest.approx(own.item(), rel=1e-4)
            elif number == 1:
                own = (temperature * log_probs - torch.minimum(*critics(now, draws))).mean()
            else:
                own = -log_temperature * (log_probs.detach().mean() - 2)
            adam.zero_grad()
            own.backward()
            adam.step()
        for target, critic in zip(targets.parameters(), critics.parameters(), strict=True):
            target.lerp_(critic.detach(), 0.3)
    for ours, theirs in (agent.network, policy), (sac.critics, critics), (sac.targets, targets):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-3)
    assert sac.log_temperature.item() == pytest.approx(log_temperature.item(), abs=1e-5)
