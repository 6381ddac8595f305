import numpy as np
import pytest
from numpy.linalg import norm

from driftsync.protocol import check_safe_function
from driftsync.protocol.safe_functions import BUILT_IN, Zone


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_functions_pass(name):
    check_safe_function(lambda x, E, T: Zone(name, E, 0, T).phi(x))


@pytest.mark.parametrize(
    ("phi", "fault"),
    [
        (lambda x, E, T: norm(x) ** 0.5 - T**0.5, "isn't convex"),
        (lambda x, E, T: min(norm(x), 5 * T) - T, "isn't convex"),
        (lambda x, E, T: abs(norm(x + E) - norm(E)) - T, "isn't convex"),
        (lambda x, E, T: norm(x) - 0.1 * norm(E), "isn't negative at zero"),
        (lambda x, E, T: np.nan, "isn't finite"),
    ],
)
def test_a_function_that_is_not_safe_gets_a_counter_example(phi, fault):
    with pytest.raises(ValueError, match=f"{fault}(.|\n)*estimate = "):
        check_safe_function(phi)


def test_float32_arithmetic_passes_and_other_mistakes_are_named():
    check_safe_function(lambda x, E, T: np.abs(x.astype("f4")).max() - T)
    with pytest.raises(TypeError, match="must return one number"):
        check_safe_function(lambda x, E, T: abs(x) - T)
    with pytest.raises(ValueError, match="read-only"):
        check_safe_function(lambda x, E, T: norm(np.divide(x, T, out=x)) - 1)
