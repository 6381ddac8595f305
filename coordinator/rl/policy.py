"""`Policy`, and `load_policy`."""

from __future__ import annotations

import os
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from ...common.errors import InputError
from ...common.parameters import parameter
from ...common.settings import OneOf
from ...workers.envs import batches, masks
from ...workers.envs.recipes import Source
from ...workers.rl.acting import actions_for
from ...workers.rl.agent import Agent, Design
from ...workers.rl.previous import no_action, with_previous
from ..sampling import Episodes, EpisodeSampler
from .designs import network_named, recipe_for
from .directory import PolicyReader
from .evaluation import Evaluator, check_spaces, warn_of_endless_episodes
from .report import PolicyReport


class Policy:
    """A trained policy. Call it on one observation, or on a batch as a vector environment gives.

    An IMPALA policy remembers its previous action, and its recurrent state if it has one. So call
    `reset` when an episode ends, and pass each call the ``reward`` that came with the observation.
    One that is ``masked`` needs each observation's ``action_mask``.
    """

    def __init__(
        self, design: Design, state: np.ndarray, env: Any, report: PolicyReport | None
    ) -> None:
        self.algo = design.algo
        self.observation_space = design.observation_space
        self.action_space = design.action_space
        #: What it was trained on, or None if its run directory couldn't say.
        self.env = env
        #: None if it was loaded from a run that hasn't ended.
        self.report = report
        #: Whether it was trained under action masks.
        self.masked = design.masked
        self._design = design
        self._agent = Agent(design.unmasked(), state)
        self._rng = np.random.default_rng()
        self._starts: np.ndarray | None = None

    @property
    def network(self) -> Any:
        """The torch module. It takes observations as the run standardised them."""
        return self._agent.network

    def __call__(
        self,
        observations: Any,
        params: None = None,
        *,
        reward: Any = None,
        deterministic: bool = True,
        action_mask: Any = None,
    ) -> Any:
        """The likeliest action, or a random one. ``params`` is there for `EpisodeSampler`."""
        agent, algorithm = self._agent, self._agent.design.algorithm
        tree, n, is_single = _as_batch(self.observation_space, observations)
        mask = self._checked_masks(action_mask, n, is_single)
        if self._starts is None or len(self._starts) != n:
            self._starts, self._memory = np.ones(n, np.bool_), agent.initial_state(n)
            self._actions = np.array([no_action(self.action_space)] * n)
        if algorithm.sees_previous:
            # Without rewards, their mean in training is the guess that disturbs the policy least.
            rewards = np.clip(agent.inputs.mean_reward if reward is None else reward, -1, 1)
            self._actions[self._starts] = no_action(self.action_space)
            tree = with_previous(tree, self._actions, np.where(self._starts, 0, rewards))
        outputs, _, self._memory = agent.infer(
            agent.inputs.numeric(tree), self._memory, self._starts
        )
        actions = actions_for(agent, outputs, mask, None if deterministic else self._rng)
        self._actions, self._starts = actions.copy(), np.zeros(n, np.bool_)
        return actions[0] if is_single else actions

    def reset(self, ended: Any = None, *, seed: int | None = None) -> None:
        """Start new episodes: all, or those where the mask ``ended`` is true."""
        if ended is None or self._starts is None:
            self._starts = None
        elif np.shape(ended) in ((), self._starts.shape) and np.isin(ended, (0, 1)).all():
            self._starts |= np.asarray(ended, np.bool_)
        else:
            n = len(self._starts)
            raise ValueError(f"ended must be true or false for each of {n} rows, got {ended!r}")
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def evaluate(
        self,
        n_episodes: int = 20,
        env: Source | None = None,
        *,
        seed: int = 0,
        deterministic: bool = True,
        **options: Any,
    ) -> Episodes:
        """Play whole episodes, with the likeliest actions or with drawn ones.

        ``options`` are `EpisodeSampler`'s, such as ``max_steps``. With no client, it is inline.
        """
        if (env := self.env if env is None else env) is None:
            raise InputError(
                "the run's environment was a function with no import path, "
                f"so name it again as {parameter('env')}="
            )
        options.setdefault("backend", "dask" if options.get("client") else "inline")
        options.setdefault("n_envs", min(n_episodes, 8))
        source: Any = recipe_for(env, self.algo)
        with EpisodeSampler(source, **options) as sampler:
            check_spaces(sampler, self._design)
            evaluator = Evaluator(sampler, self._design, self._agent)
            played = evaluator.play(self._agent.get_state(), n_episodes, seed, not deterministic)
        if played.cut_off.any() and "max_steps" not in options:
            warn_of_endless_episodes(sampler.max_steps, "max_steps")
        return played

    def export(self, file: str | os.PathLike[str], *, deterministic: bool = True) -> None:
        """Write the policy as an ``.onnx`` or a ``.pt2`` file, which needs no driftsync to run."""
        from .export import export_policy

        export_policy(self._design, self._agent.get_state(), file, not deterministic)

    def _checked_masks(self, given: Any, n: int, is_single: bool) -> np.ndarray | None:
        if given is None:
            if self.masked:
                warnings.warn(
                    "this policy was trained under action masks, and may choose a masked action "
                    "without one: pass action_mask=",
                    RuntimeWarning,
                    stacklevel=3,
                )
            return None
        rows = [given] if is_single else batches.one_each(given, n, "an action mask")
        return np.array([masks.flat_mask(self.action_space, row) for row in rows])

    def __reduce__(self) -> tuple[Any, ...]:
        return Policy, (self._design, self._agent.get_state(), self.env, self.report)

    def __repr__(self) -> str:
        score = self.report and self.report.score
        return f"<Policy: {self.algo}{'' if score is None else f', mean return {score:.4g}'}>"


def load_policy(
    run_dir: str | os.PathLike[str], which: str = "best", *, network: Any = None
) -> Policy:
    """The policy of a run directory: the ``"best"`` in evaluation, or the ``"last"``.

    ``network`` stands in for the import path that the directory has.
    """
    OneOf("best", "last", allowed='"best" or "last"').check("which", which)
    reader = PolicyReader(run_dir)
    saved = (reader.best() if which == "best" else None) or reader.last()
    if saved is None:
        raise InputError(f"{reader.directory} has no weights: its run ended before it saved any")
    design = reader.design(network_named(network))
    report = reader.report()
    try:
        return Policy(design, saved.state, reader.run.get("env"), report)
    except (TypeError, ValueError) as error:
        raise InputError(f"can't load the policy in {reader.directory}: {error}") from error


def _as_batch(space: Any, observations: Any) -> tuple[batches.Tree, int, bool]:
    """The tree of one observation or of a batch, its number of rows, and whether it was one."""
    sizes: set[int | None] = set()

    def rows(part: Any, value: Any) -> Any:
        if isinstance(part, spaces.Text):
            sizes.add(None if isinstance(value, str) else len(value))
            return [value] if isinstance(value, str) else list(value)
        array = np.asarray(value)
        if part.shape not in (array.shape, array.shape[1:]):
            raise ValueError(f"shape {array.shape} is neither {part.shape} nor a batch of that")
        sizes.add(None if array.shape == part.shape else len(array))
        if array.dtype.kind == "f" and part.dtype.kind != "f" and (array % 1).any():
            raise ValueError(f"{part} has only whole numbers")
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
            counts = part.n if isinstance(part, spaces.Discrete) else part.nvec
            if ((array < part.start) | (array >= part.start + counts)).any():
                raise ValueError(f"{value!r} is outside {part}")
        return array.astype(part.dtype, copy=False).reshape(-1, *part.shape)

    try:
        tree = batches.each_leaf(rows, batches.each_space(lambda part: part, space), observations)
        if len(sizes) > 1:
            raise ValueError("its parts have different numbers of rows")
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"the policy takes observations of {space}: {error}") from error
    (size,) = sizes
    return tree, 1 if size is None else size, size is None
