"""Checking a user's safe function."""

from __future__ import annotations

import math

import numpy as np

from .safe_functions import SafeFunction, as_number


def check_safe_function(
    phi: SafeFunction, size: int = 10, *, trials: int = 2000, seed: int = 0
) -> None:
    """Raise `ValueError`, with a counter-example, if ``phi(drift, estimate, radius)`` isn't safe.

    A safe function is finite, negative at zero drift, and convex in the drift. This tries random
    chords for models of ``size`` weights, so passing is evidence and not proof.

    >>> check_safe_function(lambda x, E, T: abs(x).max() - T)
    >>> check_safe_function(lambda x, E, T: abs(x).min() - T)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: the safe function isn't convex: ...
    """
    if not callable(phi):
        raise TypeError(f"phi must be a function phi(drift, estimate, radius); got {phi!r}")
    if size < 1 or trials < 1:
        raise ValueError(f"size and trials must be at least 1; got {size} and {trials}")
    rng = np.random.default_rng(seed)
    for trial in range(trials):
        # An untrained model is all zeros, so that comes first.
        estimate = rng.normal(size=size) * 10 ** rng.uniform(-2, 2) * (trial > 0)
        radius = max(1e-3, 10 ** rng.uniform(-2, 0) * float(np.linalg.norm(estimate)))
        a, b = (_drift(rng, estimate, radius) for _ in range(2))
        share = rng.uniform(0.1, 0.9)
        points = np.zeros(size), a, b, share * a + (1 - share) * b
        for array in (estimate, *points):
            array.flags.writeable = False  # a safe function must leave its arguments alone
        values = [as_number(phi(x, estimate, radius)) for x in points]
        at_zero, at_a, at_b, between = values
        chord = share * at_a + (1 - share) * at_b
        if not all(map(math.isfinite, values)):
            fault = f"isn't finite: at 0, a, b and between them it is {values}"
        elif at_zero >= 0:
            fault = f"isn't negative at zero drift: it is {at_zero:g}"
        elif between > chord + 1e-6 * max(radius, *map(abs, values)):  # float32 may be used
            fault = (
                f"isn't convex: at {share:g}·a + {1 - share:g}·b it is "
                f"{between - chord:g} above the chord"
            )
        else:
            continue
        raise ValueError(
            f"the safe function {fault}\nradius = {radius:g}\nestimate = {estimate}\n"
            f"a = {a}\nb = {b}"
        )


def _drift(rng: np.random.Generator, estimate: np.ndarray, radius: float) -> np.ndarray:
    """In any direction, in a few entries or along E; from deep inside the zone to far outside."""
    direction = rng.normal(size=len(estimate))
    kind = rng.integers(3)
    if kind == 1:
        direction *= np.arange(len(estimate)) == rng.integers(len(estimate))
    elif kind == 2 and estimate.any():
        direction = estimate * rng.choice([-1, 1])
    length = radius * 10 ** rng.uniform(-1.5, 1.5)
    return np.asarray(direction * (length / np.linalg.norm(direction)))
