import numpy as np
import pytest
from numpy.linalg import norm

from driftsync.protocol.safe_functions import BUILT_IN, Zone

FORMULAS = {
    "ball": lambda x, E, T: norm(x) - T,
    "variance": lambda x, E, T: x @ x - T**2,
    "norm": lambda x, E, T: max(-T - x @ E / norm(E), norm(x + E) - norm(E) - T),
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_safe_function_follows_its_formula(name):
    for estimate, drift in np.random.default_rng(0).normal(size=(50, 2, 7)):
        expected = FORMULAS[name](drift, estimate, 0.3 * norm(estimate))
        assert Zone(name, estimate, 0.3, 1e-3).phi(drift) == pytest.approx(expected)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_model_of_zeros_has_the_least_radius(name):
    zone = Zone(name, np.zeros(3), 0.2, 0.5)
    assert zone.radius == 0.5
    assert zone.phi_zero < 0 < zone.phi(np.ones(3))


def test_buffers_count_in_neither_the_radius_nor_phi():
    zone = Zone("ball", np.array([3.0, 4.0, 1e6]), 0.2, 1e-3, weights=2)
    assert zone.phi(np.array([0.0, 3.0, 1e6])) == 2.0


def test_a_function_that_is_not_negative_at_zero_is_refused():
    with pytest.raises(ValueError, match="negative at zero"):
        Zone(lambda x, E, T: norm(x), np.ones(3), 0.2, 1e-3)
