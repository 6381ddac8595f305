"""What the table model learns of its numbers in closed form, from a sample of the rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...workers.tables.bins import LARGEST, Binned, numbers_of
from ...workers.tables.cells import Cells

#: Both cost the square of the number of columns for each row, so they are for at most this many.
MOST_COLUMNS = 256
#: A direction with less variance than this is mostly rounding, and isn't stretched any further.
_LEAST_VARIANCE = 1e-4
#: The target clearly follows a direction if its slope there is this many standard errors.
_CLEAR = 4.0
#: Other directions are stretched by little, unless there are many more rows a column than this.
_ROWS_A_COLUMN = 10
#: A linear fit is used if its R² on rows that it hasn't seen is this high.
_NEARLY_LINEAR = 0.95
_RIDGE = 1e-6


def whitening(features: Sequence[Binned], sample: Cells, target: np.ndarray) -> list[float]:
    """About C^(−1/2) of the standardised numbers, flattened.

    Without it, SGD is very slow to find a signal in the difference of two correlated columns. But
    with few rows, stretching every such difference feeds the model noise. So a direction is
    stretched fully only if the ``target`` clearly follows it.
    """
    if not features:
        return []
    Z = np.clip(_standardised(features, sample), -LARGEST, LARGEST)
    (n_rows, width), centred = Z.shape, target - target.mean()
    variances, directions = np.linalg.eigh(Z.T @ Z / n_rows)
    variances = np.maximum(variances, 0) + _LEAST_VARIANCE
    explained = np.square(centred @ Z @ directions) / (n_rows * variances)
    noise = max(centred @ centred - explained.sum(), 0) / max(n_rows - width, 1)
    is_clear = (explained > _CLEAR**2 * noise) & (n_rows > 1.5 * width)
    doubt = np.where(is_clear, 0, min(_ROWS_A_COLUMN * width / n_rows, 1))
    gains = 1 / np.sqrt(variances + doubt)
    return [float(f"{entry:.6g}") for entry in (directions * gains @ directions.T).ravel()]


def linear_fit(features: Sequence[Binned], sample: Cells, y: np.ndarray) -> list[float]:
    """Each number's slope if ``y`` is nearly linear in them, and otherwise zeros.

    The model then learns only what the fit leaves, and follows it beyond the range of the training
    rows. That is right for a total and its parts, say, but a loose fit would chase outliers.
    """
    Z = np.column_stack([_standardised(features, sample), np.ones(len(y))])
    inverse = np.linalg.inv(Z.T @ Z + _RIDGE * len(Z) * np.eye(Z.shape[1]))
    weights, leverage = inverse @ (Z.T @ y), np.einsum("ij,ij->i", Z @ inverse, Z)
    left_out_errors = (y - Z @ weights) / np.maximum(1 - leverage, _RIDGE)
    if (
        len(Z) <= Z.shape[1]
        or not np.square(left_out_errors).mean() < (1 - _NEARLY_LINEAR) * y.var()
    ):
        return [0.0] * len(features)
    return [float(w * feature.factor) for w, feature in zip(weights, features, strict=False)]


def _standardised(features: Sequence[Binned], sample: Cells) -> np.ndarray:
    Z = np.empty((sample.n_rows, len(features)), order="F")
    for column, feature in zip(Z.T, features, strict=True):
        column[:] = numbers_of(sample, feature.field, feature.part)
        column[np.isnan(column)] = feature.centre if feature.fill is None else feature.fill
        column[:] = (column - feature.centre) * feature.factor
    return Z
