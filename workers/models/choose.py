"""Picks the trainer for a user's model."""

from __future__ import annotations

import sys
from typing import Any

from .learner import LearnerTrainer
from .trainer import Learner, Trainer


def make_trainer(learner: Any, classes: Any = None, seed: int = 0) -> Trainer:
    """A trainer for a copy of ``learner``, which is a `Learner` or a scikit-learn estimator.

    ``classes`` lists every label, for a classifier that isn't fitted yet. ``seed`` draws the
    start of an estimator that has no ``random_state`` of its own. A model that can't be
    averaged raises `TypeError`, and a setting that can't be used raises `ValueError`.
    """
    if isinstance(learner, type):
        raise TypeError(f"pass a model, such as {learner.__name__}(), rather than its class")
    if isinstance(learner, Learner):
        if "torch" in sys.modules:
            from .torch_learner import TorchLearner, TorchLearnerTrainer

            if isinstance(learner, TorchLearner) and TorchLearnerTrainer.covers(learner):
                return TorchLearnerTrainer(learner, classes)
        return LearnerTrainer(learner, classes)

    # Imported late, as a user's own learner needs no scikit-learn.
    from .compiled import KernelTrainer, kernel_covers
    from .estimator import EstimatorTrainer
    from .linear import LinearAdapter

    if isinstance(learner, LinearAdapter.kinds):
        adapter = LinearAdapter(learner, classes)
        return (KernelTrainer if kernel_covers(learner) else EstimatorTrainer)(learner, adapter)

    from .kmeans import KMeansAdapter
    from .mlp import MLPAdapter

    if isinstance(learner, MLPAdapter.kinds):
        return EstimatorTrainer(learner, MLPAdapter(learner, classes, seed))
    if isinstance(learner, KMeansAdapter.kinds):
        return EstimatorTrainer(learner, KMeansAdapter(learner, seed))
    raise TypeError(
        f"{type(learner).__name__} can't be trained by averaging. Use SGDClassifier, SGDRegressor, "
        "Perceptron, PassiveAggressiveClassifier, PassiveAggressiveRegressor, MLPClassifier or "
        "MLPRegressor. start_run also takes MiniBatchKMeans, a torch module in a "
        "driftsync.workers.TorchLearner, or an object with the methods get_state, set_state and "
        "learn. For a PyTorch loop of your own, there is start_loop"
    )
