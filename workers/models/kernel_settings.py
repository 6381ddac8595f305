"""An estimator's parameters as the record that the kernels read. It needs no numba."""

from __future__ import annotations

from typing import Any

import numpy as np

HINGE, SQUARED_HINGE, LOG, MODIFIED_HUBER = range(4)
SQUARED, HUBER, INSENSITIVE, SQUARED_INSENSITIVE = range(4, 8)
LOSSES = {
    "hinge": HINGE,
    "perceptron": HINGE,
    "squared_hinge": SQUARED_HINGE,
    "log_loss": LOG,
    "modified_huber": MODIFIED_HUBER,
    "squared_error": SQUARED,
    "huber": HUBER,
    "epsilon_insensitive": INSENSITIVE,
    "squared_epsilon_insensitive": SQUARED_INSENSITIVE,
}

CONSTANT, OPTIMAL, INVSCALING = range(3)
#: "adaptive" lowers the rate only between the epochs of ``fit``, so ``partial_fit`` never does.
SCHEDULES = {
    "constant": CONSTANT,
    "adaptive": CONSTANT,
    "optimal": OPTIMAL,
    "invscaling": INVSCALING,
}

#: One record, since each separate argument adds to the cost of a call.
SETTINGS = np.dtype(
    [
        ("classifies", "?"),
        ("fit_intercept", "?"),
        ("loss", "i8"),
        ("margin", "f8"),  # the hinge's corner, or epsilon
        ("schedule", "i8"),
        ("eta0", "f8"),
        ("power_t", "f8"),
        ("alpha", "f8"),
        ("t0", "f8"),  # the "optimal" rate is 1/(alpha·(t0 + t))
        ("l1", "f8"),
        ("l2", "f8"),
        # These change with the round.
        ("sites", "i8"),
        ("safe_function", "i8"),
        ("length", "f8"),
        ("radius", "f8"),
    ],
    align=True,
)


def read_settings(estimator: Any, classifies: bool) -> np.ndarray:
    """An array of one `SETTINGS` record."""
    alpha = estimator.alpha
    l1_share = {"l1": 1.0, "elasticnet": estimator.l1_ratio}.get(estimator.penalty, 0.0)
    strength = 0.0 if estimator.penalty is None else alpha
    margins = {"hinge": 1.0, "squared_hinge": 1.0, "perceptron": 0.0}
    values = {
        "classifies": classifies,
        "fit_intercept": estimator.fit_intercept,
        "loss": LOSSES[estimator.loss],
        "margin": margins.get(estimator.loss, estimator.epsilon),
        "schedule": SCHEDULES[estimator.learning_rate],
        "eta0": estimator.eta0,
        "power_t": estimator.power_t,
        "alpha": alpha,
        "t0": alpha**-0.75 - 1.0 if alpha else 0.0,
        "l1": strength * l1_share,
        "l2": strength * (1.0 - l1_share),
    }
    settings = np.zeros(1, SETTINGS)
    for name, value in values.items():
        settings[name] = value
    return settings
