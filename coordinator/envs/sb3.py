"""A `DaskVectorEnv` behind Stable-Baselines3's `VecEnv` interface."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import check_for_nested_spaces
from stable_baselines3.common.vec_env import VecEnv

from . import steps
from .calls import Call
from .fleet import Indices
from .vector import DaskVectorEnv

_Step = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]


class SB3VecEnv(VecEnv):
    """Gives `DummyVecEnv`'s results, whatever the ``autoreset_mode`` and ``copy`` of ``envs``.

    The workers don't need Stable-Baselines3. Closing this closes ``envs``.
    """

    def __init__(self, envs: DaskVectorEnv) -> None:
        if not isinstance(envs, DaskVectorEnv):
            raise TypeError(
                f"envs must be a DaskVectorEnv, got {envs!r}; put Stable-Baselines3's wrappers "
                "around the adaptor, in the place of Gymnasium's vector wrappers"
            )
        check_for_nested_spaces(envs.single_observation_space)
        self.vector_env = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = {k: v for k, v in envs.metadata.items() if k != "autoreset_mode"}

    def reset(self) -> Any:
        envs, fleet = self.vector_env, self.vector_env.fleet
        if len(self._options) != self.num_envs:
            raise ValueError(
                f"expected options for each of {self.num_envs} environments, "
                f"got {len(self._options)}"
            )
        seeds = steps.seeds(self._seeds, fleet._all)
        arguments = [(seed, own or None) for seed, own in zip(seeds, self._options, strict=True)]
        with fleet._dispatcher.interrupts:
            if envs._pending and envs._pending[0] == "step":  # a VecEnv's reset drops it
                envs._finish(envs._claim("step"), None)
            envs._check_idle("reset")
            call = fleet._start(Call("in reset"), "reset", fleet._all, arguments)
            observations, *_, self.reset_infos = self._collect(call)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step(self, actions: Any) -> _Step:
        with self.vector_env.fleet._dispatcher.interrupts:
            return self._finish_step(self._start_step(actions))

    def step_async(self, actions: Any) -> None:
        self.vector_env._pending = "step", self._start_step(actions)

    def step_wait(self) -> _Step:
        return self._finish_step(self.vector_env._claim("step"))

    def close(self) -> None:
        self.vector_env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        if self.render_mode == "rgb_array":
            return self.env_method("render")
        message = f'images need render_mode="rgb_array", and it is {self.render_mode!r}'
        warnings.warn(message, stacklevel=2)
        return [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        return all(self.env_method("has_wrapper_attr", attr_name))

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        envs = self.vector_env
        if attr_name == "render_mode" and envs.render_mode == "human":
            # Only environment 0 opens a window, and a VecEnv insists on one mode for all.
            return self._each(lambda chosen: ["human"] * len(chosen), indices)
        return self._each(lambda chosen: envs.fleet.get_attr(attr_name, chosen), indices)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        """As in Stable-Baselines3, it is set on the outermost wrapper."""
        self._apply(setattr, attr_name, value, indices=indices)

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        def call(env: gym.Env) -> Any:
            return env.get_wrapper_attr(method_name)(*method_args, **method_kwargs)

        call.__name__ = method_name
        return self._apply(call, indices=indices)

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: Indices = None
    ) -> list[bool]:
        name = wrapper_class.__module__, wrapper_class.__name__  # a worker may lack its module

        def is_wrapped(env: gym.Env) -> bool:
            while isinstance(env, gym.Wrapper):
                if any((kind.__module__, kind.__name__) == name for kind in type(env).__mro__):
                    return True
                env = env.env
            return False

        return self._apply(is_wrapped, indices=indices)

    def _start_step(self, actions: Any) -> Call:
        fleet = self.vector_env.fleet
        self.vector_env._check_idle("step_async")
        if type(actions) is not np.ndarray or actions.dtype.hasobject:
            actions = list(actions)
        if len(actions) != self.num_envs:
            raise ValueError(
                f"expected an action for each of {self.num_envs} environments, got {len(actions)}"
            )
        return fleet._start(Call("in step", sharing=True), "step_same", fleet._all, actions)

    def _finish_step(self, call: Call) -> _Step:
        observations, rewards, terminations, truncations, infos = self._collect(call)
        dones = terminations | truncations
        for index in np.flatnonzero(dones).tolist():
            fresh = self.reset_infos[index] = infos[index]
            infos[index] = fresh.pop("final_info")
            infos[index]["terminal_observation"] = fresh.pop("final_obs")
        for info, cut_short in zip(infos, (truncations & ~terminations).tolist(), strict=True):
            info["TimeLimit.truncated"] = cut_short
        return observations, rewards.astype(np.float32), dones, infos

    def _collect(self, call: Call) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, list[Any]]:
        envs = self.vector_env
        observations, rewards, terminations, truncations, infos = envs._collect(
            call, None, lambda pairs, n: dict(pairs)
        )
        # Environments may return one and the same info, and each gets keys of its own here.
        each = [dict(infos.get(index, ())) for index in range(self.num_envs)]
        observations = observations if envs.copy else deepcopy(observations)
        return observations, rewards, terminations, truncations, each

    def _apply(self, function: Callable[..., Any], *args: Any, indices: Indices) -> list[Any]:
        """``function`` must not be one of this module's globals, which a worker would import."""
        fleet = self.vector_env.fleet
        return self._each(lambda chosen: fleet.apply(function, *args, indices=chosen), indices)

    def _each(self, ask: Callable[[list[int]], list[Any]], indices: Indices) -> list[Any]:
        """A VecEnv's indices may count from the end, and may repeat."""
        n = self.num_envs
        given = range(n) if indices is None else indices
        chosen = [
            i + n if -n <= i < 0 else i for i in (given if isinstance(given, Iterable) else [given])
        ]
        if len(set(chosen)) == len(chosen):
            return ask(chosen)
        return [ask([index])[0] for index in chosen]
