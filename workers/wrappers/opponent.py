"""A two-player environment as one player sees it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from ...common.settings import Satisfies
from ..envs import batches
from ..sampling import CheckedPolicy, Policy, generator, hook

Opponents = Policy | Sequence[Policy] | Mapping[Any, Policy]


class Opponent(gym.Wrapper):
    """Lets a fixed policy play the other side.

    The environment's observations and actions are pairs, with an entry for each player. Its
    reward is a pair too, or one number that the first player gains and the second loses.

    ``opponents`` is a policy, or a list or a dict of them. The first plays, unless the task's
    key or attribute ``opponent`` names another. It is called on a batch of one, with no params.
    """

    def __init__(self, env: gym.Env, opponents: Opponents, player: int = 0) -> None:
        super().__init__(env)
        observations: Any = env.observation_space
        actions: Any = env.action_space
        if not (_is_pair(observations) and _is_pair(actions)):
            raise ValueError(
                "an opponent needs a two-player environment, whose observation and action spaces "
                f"are Tuples of two; {type(env.unwrapped).__name__} has {observations} and "
                f"{actions}"
            )
        self._player = Satisfies("0 or 1", lambda value: value in (0, 1)).check("player", player)
        self.observation_space, self._their_space = observations[player], observations[1 - player]
        self.action_space = actions[player]
        pool = [opponents] if callable(opponents) else opponents
        named = dict(pool if isinstance(pool, Mapping) else enumerate(pool))
        if not named or not all(map(callable, named.values())):
            raise ValueError(f"expected a policy, or a list or a dict of them, got {opponents!r}")
        theirs = actions[1 - player]
        self._pool = {name: CheckedPolicy(one, None, theirs) for name, one in named.items()}
        if any(policy.recurrent for policy in self._pool.values()):
            raise ValueError("an opponent can't take state=")
        #: The name or the position of the one that plays.
        self.opponent: Hashable = next(iter(named))
        self._theirs: Any = None
        self._rng = generator(None, 1)

    def sample_tasks(self, n: int, **options: Any) -> list[Any]:
        """The environment's own tasks, or if it has none, opponents from the pool."""
        if self.env.has_wrapper_attr("sample_tasks"):
            return list(hook(self.env, "sample_tasks")(n, **options))
        names = list(self._pool)
        return [{"opponent": names[i]} for i in self.np_random.integers(len(names), size=n)]

    def reset_task(self, task: Any) -> None:
        is_dict = isinstance(task, Mapping)
        name = task.get("opponent") if is_dict else getattr(task, "opponent", None)
        if name is not None and name not in self._pool:
            raise ValueError(f"the task's opponent {name!r} isn't among {list(self._pool)}")
        if name is None or self.env.has_wrapper_attr("reset_task"):
            hook(self.env, "reset_task")(task)
        self.opponent = next(iter(self._pool)) if name is None else name

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = generator(seed, 1)
        pair, info = self.env.reset(seed=seed, options=options)
        return self._own_observation(pair), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        space = self._their_space
        batch = batches.to_batch(space, batches.stack(space, [self._theirs]))
        (answer,) = batches.rows(self._pool[self.opponent](batch, 1, [self._rng], None)[0], 1)
        pair, reward, terminated, truncated, info = self.env.step(
            (answer, action) if self._player else (action, answer)
        )
        given: Any = reward
        rewards = given if np.ndim(given) else (given, -given)
        return self._own_observation(pair), rewards[self._player], terminated, truncated, info

    def _own_observation(self, pair: Any) -> Any:
        """This player's entry. The other is kept for the opponent's next move."""
        self._theirs = pair[1 - self._player]
        return pair[self._player]


def _is_pair(space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Tuple) and len(space) == 2
