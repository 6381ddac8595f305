"""The fleet and the calls of a `DaskVectorEnv` whose hosts run an environment's own vector form."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from ...workers.envs import Tree, batches
from ...workers.envs.recipes import Recipe
from ...workers.envs.slot import Description
from ...workers.envs.vector_block import SINGLE_SPACES, VectorBlock
from . import steps
from .calls import Call
from .dispatch import EnvPlan, even_shares
from .fleet import EnvFleet
from .infos import join_infos
from .vector_calls import VectorCalls, VectorStep


class OwnVectorForm(NamedTuple):
    """Stands in ``env_fns`` for each member that a ``vector_entry_point`` will make."""

    recipe: Recipe


class BlockFleet(EnvFleet):
    """Its environments are `VectorBlock`s, one for each host, which share the members."""

    def __init__(
        self,
        members: Sequence[Any],
        observation_mode: Any,
        autoreset_mode: AutoresetMode,
        options: dict[str, Any],
    ) -> None:
        recipe = members[0].recipe
        spec, kwargs = recipe.base, dict(recipe.kwargs)
        is_remote = isinstance(spec, str)  # only the workers have its module
        if not (is_remote or (isinstance(spec, EnvSpec) and spec.vector_entry_point)):
            name = getattr(spec, "id", spec)
            raise ValueError(f"{name} has no vector_entry_point: leave out vectorization_mode")
        if recipe.wrappers:
            raise ValueError(
                "a vector_entry_point has no single environments to wrap: "
                "put Gymnasium's vector wrappers around the result"
            )
        if observation_mode != "same" or options.keys() & {"env_kwargs", "planner", "n_envs"}:
            raise ValueError(
                "a vector_entry_point takes no observation_mode, env_kwargs, n_envs or planner"
            )
        if autoreset_mode != AutoresetMode.NEXT_STEP:
            kwargs["autoreset_mode"] = autoreset_mode
        self.n_members = len(members)
        #: Each block's members.
        self.spans: list[slice] = []
        super().__init__(partial(VectorBlock, spec, recipe.module, kwargs=kwargs), **options)

    def _plan(self, n_hosts: int) -> list[EnvPlan]:
        if not self.spans:
            shares = even_shares(self.n_members, n_hosts)
            self.spans = [slice(share.start, share.stop) for share in shares]
            self._plans = [self._plans[0]._replace(kwargs={"size": len(one)}) for one in shares]
        return self._plans


class BlockCalls(VectorCalls):
    """Cuts the members' arguments into blocks, and joins the blocks' results."""

    fleet: BlockFleet

    def descriptions(self) -> list[Description]:
        block = self.fleet._descriptions[0]
        metadata = dict(block.metadata)
        seen, actions = metadata.pop(SINGLE_SPACES)
        if not (batches.is_plain(seen) and batches.is_plain(actions)):
            raise ValueError(f"a vector_entry_point needs spaces of arrays, got {seen}, {actions}")
        return [Description(seen, actions, metadata, block.render_mode)] * self.fleet.n_members

    def action_rows(self, actions: Tree) -> Tree:
        tree, spans = batches.each_leaf(np.asarray, actions), self.fleet.spans
        if type(tree) is np.ndarray and not len(tree) % len(spans):
            return tree.reshape(len(spans), -1, *tree.shape[1:])
        return [batches.take(tree, span) for span in spans]

    def frames(self, rendered: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(frame for block in rendered if block is not None for frame in block)

    def start_reset(self, seed: Any, options: dict[str, Any] | None) -> Call:
        """A block gets the seed of its first member, or all their seeds if those were listed."""
        n, given, call = self.fleet.n_members, options or {}, Call("in reset")
        each = steps.seeds(seed, range(n))
        mask = steps.checked_mask(given["reset_mask"], n) if "reset_mask" in given else None
        listed = seed if isinstance(seed, np.ndarray) else each  # ALE takes only an array
        for block, span in enumerate(self.fleet.spans):
            if mask is not None and not mask[span].any():
                self.fleet._start(call, "observe", (block,), [()])
                continue
            own = options if mask is None else {**given, "reset_mask": mask[span]}
            seeds = each[span.start] if isinstance(seed, Integral | None) else listed[span]
            self.fleet._start(call, "reset", (block,), [(seeds, own)])
        return call

    def vector_step(self, call: Call, timeout: float | None, copy: bool) -> VectorStep:
        self.finish(call, timeout)
        parts, spans = sorted(call.rows, key=lambda part: part.indices), self.fleet.spans
        seen, *columns = zip(*(batches.take(part.observations, 0) for part in parts), strict=True)
        observations = self._joined(seen, copy)
        rewards, terminations, truncations = map(np.concatenate, columns)
        if all(part.schema == () for part in parts):
            return observations, rewards, terminations, truncations, {}
        infos = [part.each_info()[0] for part in parts]
        for info, span in zip(infos, spans, strict=True):
            if info.get("crashed") is True:  # the block was rebuilt, and this step stands for that
                info.clear()
                info["crashed"] = info["_crashed"] = truncations[span] = True
        return observations, rewards, terminations, truncations, join_infos(infos, spans)
