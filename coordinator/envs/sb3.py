"""A `DaskVectorEnv` behind Stable-Baselines3's `VecEnv` interface."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from stable_baselines3.common.preprocessing import check_for_nested_spaces
from stable_baselines3.common.vec_env import VecEnv

from ...workers.envs.batches import one_each
from ...workers.envs.step_batch import StepBatch
from . import steps
from .calls import Call
from .fleet import Indices
from .infos import indexed_infos
from .vector_calls import VectorCalls

_Step = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]


class SB3VecEnv(VecEnv):
    """Gives `DummyVecEnv`'s results, whatever the ``autoreset_mode`` and ``copy`` of ``envs``.

    The workers don't need Stable-Baselines3. Closing this closes ``envs``.
    """

    def __init__(self, envs: VectorEnv) -> None:
        if not isinstance(calls := getattr(envs, "_calls", None), VectorCalls):
            raise TypeError(
                f"envs must be a DaskVectorEnv, got {envs!r}; put Stable-Baselines3's wrappers "
                "around the adaptor, in the place of Gymnasium's vector wrappers"
            )
        check_for_nested_spaces(envs.single_observation_space)
        self.vector_env = envs
        self._calls, self._fleet = calls, calls.fleet
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = {k: v for k, v in envs.metadata.items() if k != "autoreset_mode"}

    def reset(self) -> Any:
        calls, options = self._calls, one_each(self._options, self.num_envs, "options")
        seeds = steps.seeds(self._seeds, range(self.num_envs))
        arguments = [(seed, own or None) for seed, own in zip(seeds, options, strict=True)]
        with self._fleet._dispatcher.interrupts:
            if calls.pending and calls.pending[0] == "step":  # a VecEnv's reset drops it
                calls.finish(calls.take_pending("step"))
            calls.check_idle("reset")
            observations, *_, infos = calls.steps(calls.start(Call("in reset"), "reset", arguments))
            self.reset_infos = self._copied(infos)
        self._reset_seeds()
        self._reset_options()
        return observations

    def step(self, actions: Any) -> _Step:
        with self._fleet._dispatcher.interrupts:
            return self._finish_step(self._calls.step("step_same", self._rows(actions)))

    def step_async(self, actions: Any) -> None:
        self._calls.pending = "step", self._calls.start_step("step_same", self._rows(actions))

    def step_wait(self) -> _Step:
        return self._finish_step(self._calls.take_pending("step"))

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
        if attr_name == "render_mode" and self.vector_env.render_mode == "human":
            # Only environment 0 opens a window, and a VecEnv insists on one mode for all.
            return self._each(lambda chosen: ["human"] * len(chosen), indices)
        return self._each(lambda chosen: self._fleet.get_attr(attr_name, chosen), indices)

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

    def _rows(self, actions: Any) -> Any:
        self._calls.check_idle("step_async")
        return steps.action_rows(actions, self.num_envs)

    def _finish_step(self, call: Call) -> _Step:
        observations, rewards, terminations, truncations, given = self._calls.steps(call)
        infos = self._copied(given)
        dones = terminations | truncations
        for index in np.flatnonzero(dones).tolist():
            fresh = self.reset_infos[index] = infos[index]
            infos[index] = fresh.pop("final_info")
            infos[index]["terminal_observation"] = fresh.pop("final_obs")
        for info, cut_short in zip(infos, (truncations & ~terminations).tolist(), strict=True):
            info["TimeLimit.truncated"] = cut_short
        return observations, rewards.astype(np.float32), dones, infos

    def _copied(self, parts: list[StepBatch]) -> list[dict[str, Any]]:
        """A new dict for each environment, since several may return one and the same info."""
        return [dict(info) for _, info in indexed_infos(parts)]

    def _apply(self, function: Callable[..., Any], *args: Any, indices: Indices) -> list[Any]:
        """Run it on the hosts. It mustn't be a global here, or they would import this module."""
        apply = self._fleet.apply
        return self._each(lambda chosen: apply(function, *args, indices=chosen), indices)

    def _each(self, ask: Callable[[list[int]], list[Any]], indices: Indices) -> list[Any]:
        """Call ``ask`` with a VecEnv's indices, which may count from the end and may repeat."""
        n = self.num_envs
        given = range(n) if indices is None else indices
        chosen = [
            i + n if -n <= i < 0 else i for i in (given if isinstance(given, Iterable) else [given])
        ]
        if len(set(chosen)) == len(chosen):
            return ask(chosen)
        return [ask([index])[0] for index in chosen]
