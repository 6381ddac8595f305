"""Takes a Pipeline apart, and fits the steps before its last. A bare estimator has none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler, SkewedChi2Sampler
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection
from sklearn.utils import get_tags

from ...workers.sites.steps import transform
from .table import FeatureTable


def leaves(model: Any) -> list[Any]:
    """The steps in order, with nested Pipelines opened and "passthrough" left out."""
    if not isinstance(model, Pipeline):
        return [model]
    steps = (step for _, step in model.steps if step not in (None, "passthrough"))
    return [leaf for step in steps for leaf in leaves(step)]


def with_last(model: Any, last: Any) -> Any:
    """``model`` with another last step. The other steps are shared."""
    if not isinstance(model, Pipeline):
        return last
    *before, (name, step) = model.steps
    steps = [*before, (name, with_last(step, last))]
    return type(model)(**model.get_params(deep=False) | {"steps": steps})


def seed_steps(steps: Sequence[Any], seed: int) -> None:
    """Seed the steps that have no seed, so that a resumed run fits them to the same features."""
    for place, step in enumerate(steps):
        for name, value in step.get_params().items() if hasattr(step, "get_params") else ():
            if name.rpartition("__")[2] == "random_state" and value is None:
                step.set_params(**{name: (seed + place) % 2**32})


def fit_steps(steps: Sequence[Any], table: FeatureTable, head: Any) -> None:
    """Fit each step in place: on ``head`` if that is enough, and otherwise on the whole table."""
    for place, step in enumerate(steps):
        if _is_stateless(step):
            step.fit(transform(steps[:place], head), None)
        else:
            table.fit_step(step, steps[:place])


def _is_stateless(step: Any) -> bool:
    """Whether fitting learns no more than the columns of X."""
    if isinstance(step, RBFSampler):
        return step.gamma != "scale"
    if isinstance(step, GaussianRandomProjection | SparseRandomProjection):
        return step.n_components != "auto"
    if isinstance(step, FrozenEstimator | PolynomialFeatures | SkewedChi2Sampler):
        return True
    if isinstance(step, HashingVectorizer | FeatureHasher):  # older versions' tags don't say so
        return True
    return hasattr(step, "__sklearn_tags__") and not get_tags(step).requires_fit
