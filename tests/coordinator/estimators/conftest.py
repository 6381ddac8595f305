import numpy as np
import pytest


@pytest.fixture
def data():
    """2,000 rows that a linear rule separates, with a margin."""
    X = np.random.default_rng(0).normal(size=(2000, 5))
    y = (X[:, 0] + X[:, 1] > 0).astype(int)
    X[:, 0] += y - 0.5
    return X, y
