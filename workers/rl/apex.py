"""Ape-X's learner: double Q-learning on batches that it draws from the actors' shards."""

from __future__ import annotations

import math
from collections import Counter, deque
from typing import Any

import numpy as np
import torch

from ..envs import batches
from .agent import Agent, action_values
from .apex_actor import scaled
from .learner import PolicyLearner
from .replay import expanded
from .settings import ApexSettings
from .team import Played, Priorities, Sampled, Wanted

#: Each actor may have this many rollouts to play, so that it needn't wait between them.
_AHEAD = 2


class ApexLearner(PolicyLearner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.team.settings, ApexSettings)
        self._settings = self.team.settings
        design = self.team.design
        self._target = Agent(design, self.published.state, str(self.agent.device))
        self._example = self.agent.inputs.numeric(
            batches.stack(design.input_space, [design.input_space.sample()])
        )
        self._rng = np.random.default_rng([self._settings.seed, self.counts.updates])
        self._sizes, self._masses = np.zeros((2, self.team.n_actors))
        self._wanted: Counter[int] = Counter()
        self._queue: deque[Sampled] = deque()
        #: The steps and the updates when the replay had filled, from which both keep in step.
        self._began: tuple[int, int] | None = None

    def take(self, message: Played | Sampled) -> None:
        actor = message.sender.actor
        if isinstance(message, Sampled):
            self._wanted[actor] -= 1
            self._masses[actor] = message.sample.mass
            self._queue.append(message)
            return
        self._sizes[actor], self._masses[actor], (seen, rewards, discounted) = message.experience
        self.note_lag(message.version)
        self.note_statistics(seen, rewards, discounted, self._settings.rollout)
        if not self._began and self._sizes.sum() >= self._settings.learning_starts:
            self._began = self.counts.steps, self.counts.updates

    def forget(self, actor: int) -> None:
        self._sizes[actor] = self._masses[actor] = self._wanted[actor] = 0
        if self._sizes.sum() < self._settings.learning_starts:
            self._began = None

    def ask(self) -> None:
        settings = self._settings
        limit = min(settings.steps, self._steps_learnt() + _AHEAD * self.batch_steps)
        while self.promised < limit:
            actor = min(self.actors, key=self.owed.__getitem__, default=None)
            if actor is None or self.owed[actor] >= _AHEAD:
                break
            self.give_credit(actor)
        while self._began and len(self._queue) + self._wanted.total() < settings.queue_size:
            # A shard is picked by its mass, so a transition's chance is as in one large replay.
            ends = np.cumsum(self._masses)
            actor = int(np.searchsorted(ends, ends[-1] * (1 - self._rng.random())))
            self._wanted[actor] += 1
            self.tell(actor, Wanted)

    def finished(self) -> bool:
        return self.counts.steps >= self._settings.steps

    def can_learn(self) -> bool:
        paced = self._settings.steps_per_update is not None
        return bool(self._queue) and not (paced and self._steps_learnt() > self.counts.steps)

    def learn(self) -> float:
        settings, agent = self._settings, self.agent
        sender, (transitions, keys, priorities, _) = self._queue.popleft()
        following = expanded(transitions.following, self._example)
        picks = agent.look(following)[0].argmax(1)
        later = action_values(*self._target.look(following)[:2])[np.arange(len(keys)), picks]
        targets = scaled(transitions.sums, agent, settings) + transitions.discounts * later
        inputs = agent.tensors(expanded(transitions.observations, self._example))
        q = action_values(*agent.network(inputs)).gather(1, agent.tensor(transitions.actions))[:, 0]
        # (N·P(i))^−β, over the batch's largest. N and the total mass cancel.
        weights = agent.tensor((priorities / priorities.min()) ** -settings.beta, torch.float32)
        losses = torch.nn.functional.huber_loss(q, agent.tensor(targets), reduction="none")
        loss = (weights * losses).mean()
        self.adam.step(loss, self.rate)
        if self.actors[sender.actor] == sender.incarnation:
            self.tell(sender.actor, Priorities, keys, q.detach().cpu().numpy() - targets)
        if (self.counts.updates + 1) % settings.target_every == 0:
            self._target.set_state(agent.get_state())
        return loss.item()

    def _steps_learnt(self) -> float:
        """The steps that the updates so far account for, at ``steps_per_update``."""
        ratio = self._settings.steps_per_update
        if not self._began or ratio is None:
            return math.inf
        steps, updates = self._began
        return steps + ratio * (self.counts.updates - updates)
