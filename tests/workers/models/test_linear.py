import math

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier, SGDRegressor

from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.estimator import EstimatorTrainer
from driftsync.workers.models.linear import LinearAdapter
from driftsync.workers.models.rows import Block

from .driving import begin, table

CASES = [(loss, 0) for loss in SGDRegressor.loss_functions] + [
    (loss, classes) for loss in SGDClassifier.loss_functions for classes in (2, 3)
]


@pytest.mark.parametrize(("loss", "classes"), CASES)
def test_partial_fit_reports_the_loss_that_the_kernel_does(loss, classes):
    X, y = table(classes, rows=12)
    model = SGDClassifier(class_weight={0: 3}) if classes else SGDRegressor()
    model.set_params(loss=loss, learning_rate="constant", eta0=0.1, epsilon=0.5)
    labels = range(classes)
    state = np.random.default_rng(1).normal(size=8 * (3 if classes == 3 else 1))
    reported = []
    for trainer in (
        make_trainer(model, labels),
        EstimatorTrainer(model, LinearAdapter(model, labels)),
    ):
        data, _ = begin(trainer, (X, y, np.linspace(0.5, 2, 12)), state=state)
        block = Block(data, np.arange(13))  # the kernel scores each row just before its own step
        reported.append([trainer.train(block, i, i + 1, math.inf)[2:4] for i in range(12)])
    np.testing.assert_allclose(*reported, atol=1e-9)
