"""A Pipeline's steps before its last, and what fitting each needs. A bare estimator has none."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler, SkewedChi2Sampler
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from ....workers.models.choose import make_trainer
from ....workers.models.estimator import EstimatorTrainer
from ....workers.models.trainer import Trainer
from ....workers.sites.steps import transform, transform_to_matrix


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


def pipeline_trainer(
    pipeline: Pipeline, classes: Any, seed: int, first_batches: Callable[[int], list[Any]]
) -> Trainer:
    """A trainer whose sites pass each batch through the steps before the last."""
    *steps, last = leaves(pipeline := copy.deepcopy(pipeline))
    if not isinstance(trainer := make_trainer(last, classes, seed), EstimatorTrainer):
        raise TypeError("a Pipeline's last step must be one of scikit-learn's models")
    for place, step in enumerate(steps):
        if _is_ready(step):
            continue
        if not all(map(is_stateless, _parts(step))):
            raise TypeError(
                f"{type(step).__name__} needs fitting, and a stream has no end to fit it on: fit "
                "it on a sample first, or use FGMClassifier or FGMRegressor on all the rows"
            )
        if not (batches := first_batches(1)):
            raise ValueError(f"the sources have no rows to fit {type(step).__name__} on")
        seed_steps([step], seed + place)
        step.fit(transform(steps[:place], trainer.features_of(batches[0])))
    trainer.wrap(partial(transform_to_matrix, steps), partial(with_last, pipeline))
    return trainer


def _parts(step: Any) -> list[Any]:
    """The steps within one that only combines them."""
    inner = getattr(step, "transformers", None) or getattr(step, "transformer_list", None)
    if inner is None:
        return [step]
    given = [one for _, one, *_ in inner] + [getattr(step, "remainder", "drop")]
    steps = (leaf for one in given if not isinstance(one, str) for leaf in leaves(one))
    return [part for leaf in steps for part in _parts(leaf)]


def _is_ready(step: Any) -> bool:
    """Whether it can transform as it is."""
    if isinstance(step, HashingVectorizer | FeatureHasher):
        return True
    try:
        check_is_fitted(step)
    except NotFittedError:
        return False
    return True


def treats_its_own_rows_apart(step: Any) -> bool:
    """Whether ``fit_transform`` may give other features than ``fit`` and then ``transform``.

    A step that learns from y may, so as not to leak it, and so may another package's step.
    """
    parts = [step, *(step.get_params().values() if hasattr(step, "get_params") else ())]
    return hasattr(step, "fit_transform") and any(
        not part.fit_transform.__module__.startswith("sklearn.")
        or (hasattr(part, "__sklearn_tags__") and get_tags(part).target_tags.required)
        for part in parts
        if hasattr(part, "fit_transform") and not isinstance(part, type)
    )


def is_stateless(step: Any) -> bool:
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
