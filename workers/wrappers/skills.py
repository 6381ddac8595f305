"""Skills, for hierarchical policies."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import gymnasium as gym

from ...common.settings import whole_number

Script = Iterable[Any] | Callable[[gym.Env], Iterable[Any] | None]

_LONGEST_SCRIPT = 100_000


class Skills(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """An action is ``(skill, low-level action)``; the skill counts only when one is needed.

    A skill runs its script, or else the caller's actions for its length, by default 1.
    ``scripts`` maps a skill to its actions, or to a function of the environment that gives them.
    The defaults are the environment's ``n_skills``, ``skill_script(skill)`` and ``skill_names``.
    A script is read to its end when its skill is chosen, so that snapshots can hold the rest.
    """

    def __init__(
        self,
        env: gym.Env,
        n_skills: int | None = None,
        lengths: int | Sequence[int] | None = None,
        scripts: Mapping[int, Script] | None = None,
        skill_names: Sequence[str] | None = None,
    ) -> None:
        gym.Wrapper.__init__(self, env)
        if n_skills is None and skill_names is not None:
            n_skills = len(skill_names)
        if n_skills is None and env.has_wrapper_attr("n_skills"):
            n_skills = env.get_wrapper_attr("n_skills")
        if n_skills is None:
            raise ValueError(f"give n_skills, since {env.unwrapped} has no such attribute")
        self.n_skills = whole_number("n_skills", n_skills, 1)
        if skill_names is not None:
            if isinstance(skill_names, str) or len(skill_names) != n_skills:
                raise ValueError(f"skill_names must be {n_skills} names, got {skill_names!r}")
            self.skill_names = tuple(skill_names)
        given: Any = 1 if lengths is None else lengths
        each = given if isinstance(given, Iterable) else [given] * self.n_skills
        self._lengths = [whole_number("a skill's length", length, 1) for length in each]
        if len(self._lengths) != self.n_skills:
            raise ValueError(f"lengths must be one number or {n_skills}, got {lengths!r}")
        self._hooked = scripts is None and env.has_wrapper_attr("skill_script")
        if scripts is not None and not isinstance(scripts, Mapping):
            raise ValueError(f"scripts must be a dict from skills to scripts, got {scripts!r}")
        # A spec from JSON has the skills as text.
        self._scripts: dict[int, Script] = {
            int(skill): script if callable(script) else _script_actions(skill, script)
            for skill, script in (scripts or {}).items()
        }
        if unknown := set(self._scripts) - set(range(self.n_skills)):
            raise ValueError(f"scripts has skill {min(unknown)}, but there are {n_skills} skills")
        gym.utils.RecordConstructorArgs.__init__(
            self,
            n_skills=self.n_skills,
            lengths=self._lengths,
            scripts=None if scripts is None else self._scripts,
            skill_names=skill_names,
            _disable_deepcopy=True,
        )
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
        low = self._script[0] if self._script else low
        observation, reward, terminated, truncated, info = self.env.step(low)
        if self._script:
            self._script.popleft()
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
        self._script = deque(_script_actions(self._skill, actions))
        self._left = len(self._script) or self._lengths[self._skill]

    def _info(self) -> dict[str, Any]:
        return {
            "skill": self._skill,
            "need_master_action": not self._left,
            "length": self._length,
            "length_after_new_action": self._since_choice,
        }


def _script_actions(skill: int, script: Any) -> list[Any]:
    if script is not None and not isinstance(script, Iterable):
        raise ValueError(f"the script of skill {skill} must be a list of actions, got {script!r}")
    actions = [] if script is None else list(islice(script, _LONGEST_SCRIPT + 1))
    if len(actions) > _LONGEST_SCRIPT:
        raise ValueError(f"the script of skill {skill} doesn't end in {_LONGEST_SCRIPT:,} actions")
    return actions
