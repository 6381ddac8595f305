"""A `DaskVectorEnv` whose hosts each run an environment's own vectorised form."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from ...workers.envs import batches
from ...workers.envs.recipes import Source
from ...workers.envs.vector_block import SINGLE_SPACES, VectorBlock
from . import steps
from .calls import Call
from .dispatch import EnvPlan
from .fleet import EnvFleet
from .infos import join_infos
from .vector import DaskVectorEnv, VectorStep, checked_mask


class _BlockFleet(EnvFleet):
    """Its environments are `VectorBlock`s, one for each host, which share ``total`` members."""

    def __init__(self, block: Source, total: int, **options: Any) -> None:
        self._total = total
        #: Each block's members.
        self.spans: list[slice] = []
        super().__init__(block, **options)

    def _plan(self, n_hosts: int) -> list[EnvPlan]:
        if not self.spans:
            count = min(n_hosts, self._total)
            ends = [self._total * i // count for i in range(count + 1)]
            self.spans = [slice(*pair) for pair in pairwise(ends)]
            sizes = [{"size": span.stop - span.start} for span in self.spans]
            self._plans = [self._plans[0]._replace(kwargs=size) for size in sizes]
        return self._plans


class BlockVectorEnv(DaskVectorEnv):
    """Whatever has a value for each environment has one for each block, except `render`."""

    fleet: _BlockFleet
    _buffer: batches.Tree = None

    def _open_fleet(self, **options: Any) -> EnvFleet:
        source: Any = self.env_fns[0]
        spec, kwargs = source.base, dict(source.kwargs)
        is_remote = isinstance(spec, str)  # only the workers have its module
        if not (is_remote or (isinstance(spec, EnvSpec) and spec.vector_entry_point)):
            raise ValueError(
                f"{getattr(spec, 'id', spec)} has no vector_entry_point: "
                "leave out vectorization_mode"
            )
        if source.wrappers:
            raise ValueError(
                "a vector_entry_point has no single environments to wrap: "
                "put Gymnasium's vector wrappers around the result"
            )
        if self.observation_mode != "same" or "env_kwargs" in options or "planner" in options:
            raise ValueError(
                "a vector_entry_point takes no observation_mode, env_kwargs or planner"
            )
        if self.autoreset_mode != AutoresetMode.NEXT_STEP:
            kwargs["autoreset_mode"] = self.autoreset_mode
        block = partial(VectorBlock, spec, source.module, kwargs=kwargs)
        return _BlockFleet(block, len(self.env_fns), **options)

    def _set_spaces(self) -> None:
        self.metadata = dict(self.fleet._descriptions[0].metadata)
        seen, actions = self.metadata.pop(SINGLE_SPACES)
        self.autoreset_mode = self.metadata.setdefault("autoreset_mode", self.autoreset_mode)
        self.single_observation_space, self.single_action_space = seen, actions
        self.observation_space = batch_space(seen, self.num_envs)
        self.action_space = batch_space(actions, self.num_envs)
        if not all(map(batches.is_plain, (seen, actions))):
            raise ValueError(f"a vector_entry_point needs spaces of arrays, got {seen}, {actions}")

    def render(self) -> tuple[Any, ...]:
        return tuple(frame for frames in self.call("render") for frame in frames or ())

    def to_sb3(self) -> Any:
        raise ValueError("to_sb3 needs single environments: leave out vectorization_mode")

    def _start_reset(self, seed: Any, options: dict[str, Any] | None) -> Call:
        """A block gets the seed of its first member, or all their seeds if those were listed."""
        self._calls.check_idle("reset_async")
        each, call = steps.seeds(seed, range(self.num_envs)), Call("in reset")
        given = options or {}
        mask = checked_mask(given["reset_mask"], self.num_envs) if "reset_mask" in given else None
        is_listed = seed is not None and not isinstance(seed, Integral)
        for block, span in enumerate(self.fleet.spans):
            if mask is not None and not mask[span].any():
                self.fleet._start(call, "observe", (block,), [()])
                continue
            own = options if mask is None else {**given, "reset_mask": mask[span]}
            listed = seed if isinstance(seed, np.ndarray) else each  # ALE takes only an array
            seeds = listed[span] if is_listed else each[span.start]
            self.fleet._start(call, "reset", (block,), [(seeds, own)])
        return call

    def _actions(self, actions: Any) -> batches.Tree:
        tree, spans = batches.each_leaf(np.asarray, super()._actions(actions)), self.fleet.spans
        if type(tree) is np.ndarray and not self.num_envs % len(spans):
            return tree.reshape(len(spans), -1, *tree.shape[1:])
        return [batches.take(tree, span) for span in spans]

    def _collect(self, call: Call, timeout: float | None = None) -> VectorStep:
        self._calls.finish(call, timeout)
        parts = sorted(call.rows, key=lambda part: part.indices)
        blocks = [batches.take(part.observations, 0) for part in parts]
        seen, *columns = zip(*blocks, strict=True)
        observations = batches.join(seen, None if self.copy else self._buffer)
        self._buffer = None if self.copy else observations
        rewards, ended, cut = map(np.concatenate, columns)
        if all(part.schema == () for part in parts):
            return observations, rewards, ended, cut, {}
        infos = [part.each_info()[0] for part in parts]
        for info, span in zip(infos, self.fleet.spans, strict=True):
            if info.get("crashed") is True:  # the block was rebuilt, and this step stands for that
                info["_crashed"] = True
                cut[span] = call.doing == "in step"
        return observations, rewards, ended, cut, join_infos(infos, self.fleet.spans)
