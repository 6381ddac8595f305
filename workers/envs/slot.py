"""One environment, and everything that a host can be asked to do with it."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from . import snapshots
from .provenance import provenance

Step = tuple[Any, Any, Any, Any, dict[str, Any]]

#: In place of simulated steps that the environment kept itself, and that couldn't move with it.
_LOST_SIMULATION = b"lost"


class Description(NamedTuple):
    observation_space: gym.Space
    action_space: gym.Space
    metadata: dict[str, Any]
    render_mode: str | None


class MovedState(NamedTuple):
    """What an environment goes on from, on the host that takes it over."""

    snapshot: bytes
    #: Whether to restart it, as after a crash, if the snapshot can't be restored.
    may_restart: bool


class Slot:
    """Holds one environment. Each public method is an operation that a command may name."""

    env: gym.Env

    def __init__(self) -> None:
        self._planner: Any = None
        self._observation: Any = None
        self._ended = False
        #: The environment stands in for one that was lost, and its next step must say so.
        self._crashed = False
        #: The state after simulated steps: a snapshot, or True if the environment keeps it.
        self._simulated: bytes | bool = False
        #: What `set_attr` has set.
        self._attributes: dict[str, Any] = {}

    def build(
        self,
        index: int,
        recipe: bytes,
        kwargs: Mapping[str, Any] | None,
        planner: bytes | None,
        start: bool | MovedState,
    ) -> Description:
        """``start`` is true for an environment that stands in for one that was lost."""
        env = self.env = pickle.loads(recipe).build(index, kwargs)
        try:
            self._planner = planner and pickle.loads(planner)(env)
            if isinstance(start, MovedState):
                self._take_over(start.snapshot)
            elif start:
                self.reset()
                self._crashed = True
            return Description(
                env.observation_space, env.action_space, dict(env.metadata), env.render_mode
            )
        except BaseException:
            env.close()
            if isinstance(start, MovedState) and start.may_restart:
                return self.build(index, recipe, kwargs, planner, True)
            raise

    def hand_over(self) -> bytes:
        """The snapshot of a `MovedState`."""
        simulated = _LOST_SIMULATION if self._simulated is True else self._simulated
        self.reset_simulation()
        progress = self._observation, self._ended, self._crashed, simulated
        return cloudpickle.dumps((self._attributes, snapshots.capture(self.env, progress)))

    def _take_over(self, handed_over: bytes) -> None:
        attributes, snapshot = pickle.loads(handed_over)
        for name, value in attributes.items():  # an environment's own hooks may leave them out
            self.set_attr(name, value)
        progress = snapshots.restore(self.env, snapshot)
        self._observation, self._ended, self._crashed, self._simulated = progress
        self._reset_planner()

    def close(self) -> None:
        self.env.close()

    # Stepping

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Step:
        if self._simulated:
            self.reset_simulation()
        self._observation, info = self.env.reset(seed=seed, options=options)
        if self._crashed:
            info = {**info, "crashed": True}
        self._ended = self._crashed = False
        self._reset_planner()
        return self._observation, 0.0, False, False, info

    def observe(self) -> Step:
        if self._observation is None:
            raise gym.error.ResetNeeded("it has no observation until it is reset")
        return self._observation, 0.0, False, False, {}

    def step_only(self, action: Any) -> Step:
        """Step with autoreset off."""
        if self._ended:
            raise gym.error.ResetNeeded("its episode has ended and autoreset is off: reset it")
        return self.step_next(action)

    def step_next(self, action: Any) -> Step:
        """Step, or reset if the last step ended the episode."""
        if self._ended:
            return self.reset()
        if self._crashed:
            self._crashed, self._ended = False, True
            return self._observation, 0.0, False, True, {"crashed": True}
        if self._simulated:
            self.reset_simulation()
        step = self.env.step(action)
        self._observation, _, terminated, truncated, _ = step
        self._ended = True if terminated or truncated else False  # noqa: SIM210 (it is faster)
        return step

    def step_same(self, action: Any) -> Step:
        """Step, and reset at once if that ends the episode."""
        crashed = self._crashed
        step = self.step_next(action)
        if not self._ended:
            return step
        observation, reward, terminated, truncated, info = step
        # `reset` may write into the very objects that `step` returned.
        final = {"final_obs": deepcopy(observation), "final_info": _copy_info(info)}
        if crashed:
            self._ended = False
            return observation, reward, terminated, truncated, {**final, **info}
        observation, _, _, _, info = self.reset()
        return observation, reward, terminated, truncated, {**final, **info}

    # Calls and attributes

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        value = self.env.get_wrapper_attr(name)
        return value(*args, **kwargs) if callable(value) else value

    def get_attr(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name)

    def set_attr(self, name: str, value: Any) -> None:
        self.env.set_wrapper_attr(name, value)
        self._attributes[name] = value

    def apply(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return function(self.env, *args)

    def provenance(self) -> dict[str, str | None]:
        return provenance(type(self.env.unwrapped).__module__)

    def expert_action(self) -> Any:
        if self._planner is None:
            raise ValueError("it has no planner: pass planner=, a function that makes one")
        return self._planner(self.observe()[0])

    # Snapshots and simulated steps

    def snapshot(self) -> bytes:
        return snapshots.capture(self.env, (self._observation, self._ended))

    def restore(self, snapshot: bytes) -> None:
        self.reset_simulation()
        self._observation, self._ended = snapshots.restore(self.env, snapshot)
        self._crashed = False
        self._reset_planner()

    def can_simulate(self) -> bool:
        if self._has("can_simulate"):
            return bool(self.call("can_simulate", (), {}))
        if self._has("simulate"):
            return True
        try:
            self.snapshot()
        except TypeError:
            return False
        return True

    def simulate(self, action: Any) -> Step:
        if self._simulated == _LOST_SIMULATION:
            raise ValueError("it has moved to another worker, which rewound its simulated steps")
        if self._has("can_simulate") and not self.can_simulate():
            raise ValueError("its can_simulate says that it can't look ahead")
        if self._has("simulate"):
            self._simulated = True
            return self.call("simulate", (action,), {})
        real = self.snapshot()
        try:
            if isinstance(self._simulated, bytes):
                snapshots.restore(self.env, self._simulated)
            step = deepcopy(self.env.step(action))
            self._simulated = snapshots.capture(self.env)
            return step
        finally:
            self._observation, _ = snapshots.restore(self.env, real)

    def reset_simulation(self) -> None:
        if self._simulated is True and self._has("reset_simulation"):
            self.call("reset_simulation", (), {})
        self._simulated = False

    def _has(self, name: str) -> bool:
        return self.env.has_wrapper_attr(name)

    def _reset_planner(self) -> None:
        if hasattr(self._planner, "reset"):
            self._planner.reset()


def _copy_info(info: dict[str, Any]) -> dict[str, Any]:
    try:
        return deepcopy(info)
    except TypeError as error:
        raise TypeError(f"its info can't be pickled: {error}") from error
