"""`DaskVectorEnv`: a fleet behind Gymnasium's `VectorEnv` interface."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import Space
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_differing_spaces, batch_space

from ...common.settings import OneOf, whole_number
from ...workers.envs import batches
from ...workers.envs.recipes import Source, Wrap, recipe
from ...workers.envs.slot import Description
from . import steps
from .blocks import BlockCalls, BlockFleet, OwnVectorForm
from .calls import Call
from .fleet import EnvFleet
from .vector_calls import VectorCalls, VectorStep, while_pending

if TYPE_CHECKING:
    from distributed import Client

    from .sb3 import SB3VecEnv

#: Both "sync" and "async" mean single environments, as None does.
_MODES = OneOf(None, "sync", "async", "vector_entry_point")


class DaskVectorEnv(VectorEnv):
    """Steps environments on the workers of a Dask cluster, with `SyncVectorEnv`'s results.

    ``env_fns``, ``copy``, ``observation_mode`` and ``autoreset_mode`` are as in Gymnasium. The
    rest, and any further keywords, are those of `EnvFleet`.

    Examples
    --------
    >>> with DaskVectorEnv.from_id("CartPole-v1", num_envs=4, backend="inline") as envs:
    ...     observations, infos = envs.reset(seed=0)
    ...     envs.step(np.array([0, 1, 0, 1]))[0].shape
    (4, 4)
    """

    def __init__(
        self,
        env_fns: Iterable[Source],
        client: Client | None = None,
        n_hosts: int | None = None,
        copy: bool = True,
        observation_mode: str | tuple[Space, Space] = "same",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        timeout: float | None = None,
        on_failure: str = "raise",
        isolation: str = "host",
        backend: str = "dask",
        **options: Any,
    ) -> None:
        super().__init__()
        if isinstance(env_fns, str) or not isinstance(env_fns, Iterable):
            raise TypeError(
                f"env_fns must be a list of functions, got {env_fns!r}; for an id, use from_id"
            )
        _check_observation_mode(observation_mode)
        self.env_fns = list(env_fns)
        self.copy = copy
        self.observation_mode = observation_mode
        self.autoreset_mode = steps.autoreset_mode(autoreset_mode)
        options |= {"client": client, "n_hosts": n_hosts, "timeout": timeout}
        options |= {"on_failure": on_failure, "isolation": isolation, "backend": backend}
        self.num_envs = len(self.env_fns)
        blocks = None
        if self.env_fns and isinstance(self.env_fns[0], OwnVectorForm):
            blocks = BlockFleet(self.env_fns, observation_mode, self.autoreset_mode, options)
        self.fleet = EnvFleet(self.env_fns, **options) if blocks is None else blocks
        try:
            self._calls = VectorCalls(self.fleet) if blocks is None else BlockCalls(blocks)
            described = self._calls.descriptions()
            self._set_spaces(described)
        except BaseException:
            self.fleet.close()
            raise
        if blocks is not None:
            self.autoreset_mode = described[0].metadata.get("autoreset_mode", self.autoreset_mode)
        self.metadata = {**described[0].metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = described[0].render_mode
        self._operation = steps.STEP_OPERATIONS[self.autoreset_mode]

    @classmethod
    def from_id(
        cls,
        id: Source,
        num_envs: int = 1,
        client: Client | None = None,
        *,
        wrappers: Sequence[Wrap] = (),
        vectorization_mode: gym.VectorizeMode | str | None = None,
        **kwargs: Any,
    ) -> Self:
        """``num_envs`` of one environment. Keywords that aren't settings go to `gymnasium.make`.

        With ``vectorization_mode="vector_entry_point"``, each host runs the environment's own
        vectorised form for its share.
        """
        mode = getattr(vectorization_mode, "value", vectorization_mode)
        is_own = _MODES.check("vectorization_mode", mode) == "vector_entry_point"
        settings = {*inspect.signature(cls).parameters, *inspect.signature(EnvFleet).parameters}
        options = {name: kwargs.pop(name) for name in kwargs.keys() & settings}
        full = recipe(id).extended(wrappers, kwargs)
        source: Any = OwnVectorForm(full) if is_own else full
        sources = [source] * whole_number("num_envs", num_envs, 1)
        envs = cls(sources, client, **options)
        if isinstance(full.base, gym.envs.registration.EnvSpec):
            envs.spec = full.base
        return envs

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    # The calls that block leave nothing pending, so a signal's handler can make one of its own.

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        with self.fleet._dispatcher.interrupts:
            step = self._collect(self._start_reset(seed, options))
        return step[0], step[4]

    def step(self, actions: Any) -> VectorStep:
        with self.fleet._dispatcher.interrupts:
            self._calls.check_idle("step_async")
            return self._collect(self._calls.step(self._operation, self._actions(actions)))

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each environment or its wrappers. An attribute gives its value."""
        return self._calls.values(self._start_call(name, args, kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """A list or a tuple has a value for each environment. Anything else goes to all."""
        self._calls.check_idle("set_attr")
        self.fleet.set_attr(name, values)

    def render(self) -> tuple[Any, ...]:
        return self._calls.frames(self.call("render"))

    def reset_async(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        self._calls.pending = "reset", self._start_reset(seed, options)

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, dict[str, Any]]:
        step = self._collect(self._calls.take_pending("reset"), timeout)
        return step[0], step[4]

    def step_async(self, actions: Any) -> None:
        self._calls.check_idle("step_async")
        call = self._calls.start_step(self._operation, self._actions(actions))
        self._calls.pending = "step", call

    def step_wait(self, timeout: float | None = None) -> VectorStep:
        return self._collect(self._calls.take_pending("step"), timeout)

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self._calls.pending = "call", self._start_call(name, args, kwargs)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        return self._calls.values(self._calls.take_pending("call"), timeout)

    def to_sb3(self) -> SB3VecEnv:
        """These environments as a `VecEnv` of Stable-Baselines3, which closes them in the end."""
        if isinstance(self._calls, BlockCalls):
            raise ValueError("to_sb3 needs single environments: leave out vectorization_mode")
        try:
            from .sb3 import SB3VecEnv
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != "stable_baselines3":
                raise
            raise ModuleNotFoundError(
                "to_sb3 needs Stable-Baselines3: pip install stable-baselines3", name=error.name
            ) from error
        return SB3VecEnv(self)

    def close_extras(
        self, timeout: float | None = None, terminate: bool = False, **kwargs: Any
    ) -> None:
        pending, self._calls.pending = self._calls.pending, None
        try:
            if pending:
                warnings.warn(while_pending("close", pending[0]), UserWarning, stacklevel=3)
        finally:
            self.fleet.close(0 if terminate else timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Don't close here, as some versions of Gymnasium do: the fleet may still be in use."""

    def _start_reset(self, seed: Any, options: dict[str, Any] | None) -> Call:
        self._calls.check_idle("reset_async")
        return self._calls.start_reset(seed, options)

    def _actions(self, actions: Any) -> batches.Tree:
        spaces = self.single_action_space, self.action_space
        return self._calls.action_rows(batches.from_batch(*spaces, actions, self.num_envs))

    def _start_call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        self._calls.check_idle("call_async")
        arguments = [(name, args, kwargs)] * len(self.fleet)
        return self._calls.start(Call(f"in {name}"), "call", arguments)

    def _collect(self, call: Call, timeout: float | None = None) -> VectorStep:
        return self._calls.vector_step(call, timeout, self.copy)

    def _set_spaces(self, described: Sequence[Description]) -> None:
        mode, n = self.observation_mode, self.num_envs
        observations = [one.observation_space for one in described]
        actions = [one.action_space for one in described]
        single = observations[0]
        if isinstance(mode, tuple):
            single = mode[1]
        for index in range(n):
            if not _same_space(actions[index], actions[0]):
                raise RuntimeError(
                    f"environment {index} has the action space {actions[index]}, and environment "
                    f"0 has {actions[0]}: only an EnvFleet can mix them"
                )
            if mode == "same" and not _same_space(observations[index], single):
                raise RuntimeError(
                    f"environment {index} has the observation space {observations[index]}, and "
                    f"environment 0 has {single}, so the sub-environments observation spaces are "
                    "not equivalent. If this is intentional, use `observation_mode='different'` "
                    "instead."
                )
            if mode != "same" and not is_space_dtype_shape_equiv(observations[index], single):
                raise RuntimeError(
                    f"the observation space of environment {index}, {observations[index]}, and "
                    f"{single} do not share a common shape and dtype: only an EnvFleet can mix them"
                )
        self.single_observation_space = single
        self.single_action_space = actions[0]
        self.action_space = batch_space(actions[0], n)
        if isinstance(mode, tuple):
            self.observation_space = mode[0]
        elif mode == "same":
            self.observation_space = batch_space(single, n)
        else:
            self.observation_space = batch_differing_spaces(observations)


def _same_space(a: Space, b: Space) -> bool:
    """Whether spaces are equal, or pickle alike: a user's own space may lack `__eq__`."""
    return a == b or cloudpickle.dumps(a) == cloudpickle.dumps(b)


def _check_observation_mode(mode: Any) -> None:
    if isinstance(mode, tuple) and len(mode) == 2:
        if not all(isinstance(space, Space) for space in mode):
            raise TypeError(f"observation_mode must hold two spaces, got {mode!r}")
    elif mode not in ("same", "different"):
        raise ValueError(
            "Invalid `observation_mode`, expected: 'same' or 'different' or tuple of single and "
            f"batch observation space, actual got {mode}. The tuple has the batch's space first"
        )
