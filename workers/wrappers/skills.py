"""Skills, for hierarchical policies."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from .repeat import positive

Script = Iterable[Any] | Callable[[gym.Env], Iterable[Any] | None]


class Skills(gym.Wrapper):
    """An action is ``(skill, low-level action)``; the skill counts only when one is needed.

    A skill runs its script, or else the caller's actions for its length, by default 1.
    ``scripts`` maps a skill to its actions, or to a function of the environment that gives them.
    The defaults are the environment's ``n_skills`` and ``skill_script(skill)``.
    A script is read to its end when its skill is chosen, so that snapshots can hold the rest.
    """

    def __init__(
        self,
        env: gym.Env,
        n_skills: int | None = None,
        lengths: int | Sequence[int] | None = None,
        scripts: Mapping[int, Script] | None = None,
    ) -> None:
        super().__init__(env)
        if n_skills is None and env.has_wrapper_attr("n_skills"):
            n_skills = env.get_wrapper_attr("n_skills")
        if n_skills is None:
            raise ValueError(f"give n_skills, since {env.unwrapped} has no such attribute")
        self.n_skills = positive("n_skills", n_skills)
        given: Any = 1 if lengths is None else lengths
        each = given if isinstance(given, Iterable) else [given] * self.n_skills
        self._lengths = [positive("a skill's length", length) for length in each]
        if len(self._lengths) != self.n_skills:
            raise ValueError(f"lengths must be one number or {n_skills}, got {lengths!r}")
        self._hooked = scripts is None and env.has_wrapper_attr("skill_script")
        self._scripts = {int(k): s if callable(s) else list(s) for k, s in (scripts or {}).items()}
        if unknown := set(self._scripts) - set(range(self.n_skills)):
            raise ValueError(f"scripts has skill {min(unknown)}, but there are {n_skills} skills")
        self._skills: gym.spaces.Discrete = gym.spaces.Discrete(self.n_skills)
        self.action_space = gym.spaces.Tuple((self._skills, env.action_space))
        self._script: deque[Any] = deque()
        self._skill, self._left, self._length, self._since_choice = -1, 0, 0, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._skill, self._left, self._length, self._since_choice = -1, 0, 0, 0
        return observation, info | self._info()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        try:
            skill, low = action
        except (TypeError, ValueError):
            raise ValueError(f"an action is (skill, low-level action), got {action!r}") from None
        if not self._left:
            self._choose(skill)
        low = self._script.popleft() if self._script else low
        observation, reward, terminated, truncated, info = self.env.step(low)
        self._left = 0 if terminated or truncated else self._left - 1
        self._length += 1
        self._since_choice += 1
        return observation, reward, terminated, truncated, info | self._info()

    def _choose(self, skill: Any) -> None:
        if not self._skills.contains(skill):
            raise ValueError(f"a skill is a number from 0 to {self.n_skills - 1}, got {skill!r}")
        self._skill, self._since_choice = int(skill), 0
        script = self._scripts.get(self._skill)
        if self._hooked:
            actions = self.env.get_wrapper_attr("skill_script")(self._skill)
        else:
            actions = script(self.env) if callable(script) else script
        self._script = deque(() if actions is None else actions)
        self._left = len(self._script) or self._lengths[self._skill]

    def _info(self) -> dict[str, Any]:
        return {
            "skill": self._skill,
            "need_master_action": not self._left,
            "length": self._length,
            "length_after_new_action": self._since_choice,
        }
