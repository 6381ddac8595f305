"""The environments that a run trains and evaluates in."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.envs import masks
from ...workers.envs.recipes import Source
from ...workers.rl.agent import Design
from ...workers.rl.settings import PolicySettings
from ..sampling import EpisodeSampler
from .configuration import SCORING
from .descriptions import as_spec, describe_env
from .designs import recipe_for
from .directory import PolicyReader
from .evaluation import check_spaces
from .training import PolicyPlacement

if TYPE_CHECKING:
    from distributed import Client

#: In run.json, an ``eval_env`` that has no id or import path.
_UNNAMED = True


class Environments:
    """A resumed run keeps its environment, and its ``eval_env`` unless it is given another."""

    def __init__(
        self, env: Source, eval_env: Source | None, algo: str, earlier: PolicyReader | None
    ) -> None:
        self._earlier, run = earlier, earlier.run if earlier else {}
        self._given, self._stored = describe_env(env), run.get("env")
        if eval_env is None and (eval_env := run.get("eval_env")) is _UNNAMED:
            raise InputError(
                "can't resume: the run was evaluated in an environment with no import path, "
                f"so name it again as {parameter('eval_env')}="
            )
        self.trained_on = recipe_for(env, algo)
        self.evaluated_on = None if eval_env is None else recipe_for(eval_env, algo)
        self._named = None if eval_env is None else describe_env(eval_env) or _UNNAMED

    def entries(self) -> dict[str, Any]:
        """What run.json says of them."""
        given, stored = self._given, self._stored
        if given and stored and as_spec(given) != as_spec(stored):
            raise InputError(f"can't resume: the run's environment is {stored}, not {given}")
        return {"env": stored or given, "eval_env": self._named}

    def examine(
        self,
        sampler_for: Callable[[Any], EpisodeSampler],
        design_for: Callable[[EpisodeSampler], Design],
        stack: ExitStack,
    ) -> tuple[Design, EpisodeSampler]:
        """The design that fits both environments, and the sampler to evaluate with."""
        with ExitStack() as examining:
            sampler = sampler_for(self.trained_on)
            (examining if self.evaluated_on else stack).enter_context(sampler)
            check_spaces(sampler, design := design_for(sampler))
        if self.evaluated_on:
            sampler = stack.enter_context(sampler_for(self.evaluated_on))
            check_spaces(sampler, design, parameter("eval_env"))
            if design.masked and _first_mask(sampler) is None:
                text = "training has action masks, and eval_env has none"
                warnings.warn(text, RuntimeWarning, stacklevel=3)
        return design, sampler

    def scores_differently(self, settings: PolicySettings) -> bool:
        """Whether a resumed run's evaluations may not be comparable with those before."""
        assert self._earlier
        before, named = self._earlier.settings(), self._named
        changed = any(getattr(before, name) != getattr(settings, name) for name in SCORING)
        return changed or named is _UNNAMED or named != self._earlier.run.get("eval_env")


def with_masks(design: Design, settings: PolicySettings, sampler: EpisodeSampler) -> Design:
    """The design for the masks that the sampler's environment has.

    One that doesn't fit is most likely that of an environment inside a wrapper with other actions.
    """
    obeys, mask = settings.action_masks, _first_mask(sampler) if settings.action_masks else None
    try:
        if mask is not None:
            masks.flat_mask(sampler.action_space, mask)
    except ValueError as error:
        advice = "action_masks=False ignores them without this warning"
        warnings.warn(f"action masks are ignored: {error}; {advice}", RuntimeWarning, stacklevel=5)
        obeys = False
    return dataclasses.replace(design, masked=obeys and mask is not None, obeys_masks=obeys)


def _first_mask(sampler: EpisodeSampler) -> Any:
    return sampler.fleet.apply(masks.first_mask, indices=0)


def open_sampler(
    recipe: Any, settings: PolicySettings, client: Client | None, placement: PolicyPlacement
) -> EpisodeSampler:
    """A sampler whose one host runs where the sites may, but takes no resources from them."""
    n_envs = min(settings.eval_episodes, max(settings.n_envs, 10))
    if client is None:
        return EpisodeSampler(recipe, n_envs, max_steps=settings.eval_max_steps, backend="inline")
    options: dict[str, Any] = {
        "workers": placement.workers,
        # Dask takes 0 to mean any worker that has the resource, one that joins later included.
        "resources": dict.fromkeys(placement.resources or (), 0),
        "max_restarts": 10 * placement.max_restarts,
        "max_steps": settings.eval_max_steps,
        "timeout": placement.site_timeout,
    }
    return EpisodeSampler(recipe, n_envs, client, n_hosts=1, **options)
