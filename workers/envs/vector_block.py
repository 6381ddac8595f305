"""An environment's own vectorised form, as one environment of a host."""

from __future__ import annotations

import importlib
import io
import pickle
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from . import batches

#: The key of the metadata that holds one environment's observation space and action space.
SINGLE_SPACES = "driftsync.single_spaces"
_BOOLEAN: Any = np.bool_


class _WholePickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> None:
        if isinstance(value, EzPickle):
            raise TypeError(
                f"a pickle of {type(value).__name__} would lose its state: "
                "give the vector environment get_state() and set_state(state)"
            )


class VectorBlock(gym.Env):
    """Its observation is the vector environment's whole step, so that all of it travels as arrays.

    That is the observations, the rewards, the terminations and the truncations. The vector
    environment resets its members itself, so a block's episode never ends.
    """

    def __init__(
        self, spec: EnvSpec | str, module: str | None, size: int, kwargs: dict[str, Any]
    ) -> None:
        if module:
            importlib.import_module(module)
        envs: VectorEnv = gym.make_vec(spec, size, "vector_entry_point", **kwargs)
        self.envs, self.action_space, self.render_mode = envs, envs.action_space, envs.render_mode
        single = envs.single_observation_space, envs.single_action_space
        if batches.layout(envs.observation_space) != batches.layout(batch_space(single[0], size)):
            envs.close()
            raise ValueError(f"{envs} must give an observation for each of its {size} members")
        self.metadata = {**envs.metadata, SINGLE_SPACES: single}
        rewards = spaces.Box(-np.inf, np.inf, (size,), np.float64)
        flags = spaces.Box(0, 1, (size,), _BOOLEAN)
        self.observation_space = spaces.Tuple([envs.observation_space, rewards, flags, flags])

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.envs.reset(seed=seed, options=options)
        never = np.zeros(self.envs.num_envs, np.bool_)
        return (observations, np.zeros(len(never)), never, never), infos

    def step(self, action: Any) -> Any:
        *arrays, infos = self.envs.step(action)
        return arrays, 0.0, False, False, infos

    def get_state(self) -> Any:
        """The vector environment's own state if it has hooks for that, or else all of it."""
        if hasattr(self.envs, "get_state"):
            return self.envs.get_state()
        _WholePickler(file := io.BytesIO()).dump(self.envs)
        return file.getvalue()

    def set_state(self, state: Any) -> None:
        if hasattr(self.envs, "set_state"):
            self.envs.set_state(state)
        else:
            self.envs, replaced = pickle.loads(state), self.envs
            replaced.close()

    def render(self) -> Any:
        return self.envs.render()

    def close(self) -> None:
        self.envs.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.envs, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self.envs, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        setattr(self.envs, name, value)
        return True
