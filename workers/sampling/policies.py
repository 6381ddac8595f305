"""Calls a user's policy on a batch, and checks what it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ..envs import Tree, batches, masks, parameters_of

#: ``policy(observations, params)`` gives actions, or actions and a dict of extras. It may also
#: take ``rngs``, ``state`` and ``action_mask``.
Policy = Callable[..., Any]


def to_numpy(value: Any) -> Any:
    """``value`` with its tensors as arrays, also inside dicts, lists and tuples."""
    if isinstance(value, np.ndarray | np.generic):
        return value
    if hasattr(value, "detach") and hasattr(value, "numpy"):
        return value.detach().cpu().numpy()
    if hasattr(value, "__dlpack__") and hasattr(value, "__array__"):
        return np.asarray(value)
    if isinstance(value, Mapping) and type(value).__module__ in ("builtins", "collections"):
        return {key: to_numpy(item) for key, item in value.items()}
    return type(value)(map(to_numpy, value)) if type(value) in (list, tuple) else value


def takes(function: Callable[..., Any], name: str) -> bool:
    """Whether it has a parameter of this name. A torch module's are those of its ``forward``."""
    return name in parameters_of(getattr(function, "forward", function))


def generator(seed: int | None, *stream: int) -> np.random.Generator:
    """A generator that is independent of the environment's and of other streams of the seed."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=stream))


def with_tasks(space: Space, observations: Any, vectors: np.ndarray) -> Any:
    """A batch with each row's task appended: as the entry "task" of a dict, or after the values."""
    if isinstance(space, spaces.Dict):
        return {**observations, "task": vectors}
    if isinstance(space, spaces.Tuple):
        return *observations, vectors
    if not isinstance(observations, np.ndarray):
        raise TypeError(f"a task's vector can't be appended to an observation of {space}")
    dtype = np.result_type(observations.dtype if observations.dtype.kind == "f" else np.float32)
    return np.concatenate([observations.reshape(len(vectors), -1), vectors], axis=1, dtype=dtype)


class CheckedPolicy:
    """A user's policy with its parameters, whose results are checked against the action space."""

    wants_masks = False  # in a snapshot of a release that had none

    def __init__(self, policy: Policy, params: Any, action_space: Space) -> None:
        self.wants_rngs = takes(policy, "rngs")
        self.recurrent = takes(policy, "state")
        self.wants_masks = takes(policy, masks.MASK) and getattr(policy, "masked", True)
        self._policy = policy
        self._params = params
        self._space = action_space
        #: The shape and type of the last actions, which need no second check.
        self._passed: Any = None

    def __call__(
        self,
        observations: Any,
        n: int,
        rngs: Sequence[np.random.Generator],
        state: Tree,
        action_mask: np.ndarray | None = None,
    ) -> tuple[Tree, dict[str, Tree], Tree]:
        """The actions, the extras and the next state. They are copies, with ``n`` rows each."""
        keywords: dict[str, Any] = {"state": state} if self.recurrent else {}
        if self.wants_rngs:
            keywords["rngs"] = list(rngs)
        if self.wants_masks:
            keywords[masks.MASK] = action_mask
        actions = self._policy(observations, self._params, **keywords)
        usual = type(actions) is np.ndarray and not self.recurrent
        if usual and (actions.shape, actions.dtype) == self._passed and len(actions) == n:
            return actions.copy(), {}, None
        extras: dict[str, Tree] = {}
        if type(actions) is tuple and len(actions) == 2 and self._has_extras(*actions):
            actions, given = actions
            extras = {key: _rows_of(f"extra {key!r}", value, n) for key, value in given.items()}
        elif type(actions) is tuple and len(actions) == 2 and actions[1] is None:
            raise ValueError("the policy must return actions, or actions and a dict, not a None")
        if self.recurrent and "state" not in extras:
            raise ValueError('a policy that takes state= must return the next as the extra "state"')
        state = extras.pop("state") if self.recurrent else None
        checked = _actions(self._space, actions, n)
        if type(checked) is np.ndarray:
            self._passed = checked.shape, checked.dtype
        return checked, extras, state

    def _has_extras(self, first: Any, second: Any) -> bool:
        """Whether a pair is actions and extras, rather than a Tuple's actions with a Dict last."""
        space = self._space
        if not isinstance(second, Mapping):
            return False
        last = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
        return not (isinstance(last, spaces.Dict) and set(last) == set(second))


def _actions(space: Space, actions: Any, n: int) -> Tree:
    if isinstance(space, batches.PLAIN):
        array, shape = np.array(to_numpy(actions)), (n, *(space.shape or ()))
        if array.shape != shape or array.dtype.kind not in "biuf":
            raise ValueError(
                f"the policy must return actions of shape {shape} for {n} observations "
                f"and the space {space}, and returned {array.dtype} of shape {array.shape}"
            )
        return array
    if isinstance(space, spaces.Dict):
        if not isinstance(actions, Mapping) or set(actions) != set(space):
            raise ValueError(f"the policy must return a dict of {list(space)}, got {actions!r}")
        return {key: _actions(part, actions[key], n) for key, part in space.items()}
    count = len(space) if isinstance(space, spaces.Tuple) else n
    if not isinstance(actions, list | tuple | np.ndarray) or len(actions) != count:
        raise ValueError(f"the policy must return {count} entries for {space}, got {actions!r}")
    if isinstance(space, spaces.Tuple):
        return tuple(_actions(part, own, n) for part, own in zip(space, actions, strict=True))
    return list(actions)


def _rows_of(what: str, value: Any, n: int) -> Tree:
    if isinstance(value, Mapping):
        return {key: _rows_of(what, part, n) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_rows_of(what, part, n) for part in value)
    array = np.array(to_numpy(value))
    if array.shape[:1] != (n,):
        raise ValueError(
            f"the policy's {what} must have a row for each of {n} observations, "
            f"and has shape {array.shape}"
        )
    return array
