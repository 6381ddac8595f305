import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import cosine

from driftsync.protocol.rules import Rules
from driftsync.protocol.tuning import Echo, Outcome, Tuning

AUTO, BUDGET = Rules(auto=True), Rules(budget=1.0, rows=10_000)


def outcome(**fields):
    return dataclasses.replace(Outcome(None, 2, 100, 10, True, 1000, 1000, 8), **fields)


def test_the_echo_is_the_cosine_between_two_rounds_drifts_at_the_sites_in_both():
    first, second = np.random.default_rng(0).normal(1, size=(2, 4, 7))
    echo = Echo()
    assert echo.hear(dict(enumerate(first))) is None
    expected = 1 - cosine(first[:3].ravel(), second[:3].ravel())
    assert echo.hear(dict(zip([0, 1, 2, 9], second, strict=True))) == pytest.approx(expected)
    assert echo.hear({0: np.zeros(7)}) is None


@pytest.mark.parametrize(("echo", "settled"), [(-0.5, 0.25), (0, 0.25), (1, 0.1), (None, 0.5)])
def test_auto_settles_tighter_the_more_the_drifts_repeat(echo, settled):
    tuning = Tuning.first(AUTO)
    for _ in range(60):
        tuning = tuning.after(outcome(echo=echo), AUTO)
    assert tuning.threshold == pytest.approx(settled, rel=1e-3)


def test_a_budget_loosens_after_a_short_round_and_tightens_after_a_long_one():
    before = Tuning(0.2, bytes=900)  # a round costs 100 bytes, so it should have 100 rows
    short, right, long = (before.after(outcome(rows=n), BUDGET).threshold for n in (50, 100, 200))
    assert short > right == 0.2 > long


def test_a_round_that_was_cut_short_does_not_loosen_the_threshold():
    assert Tuning(0.2, bytes=900).after(outcome(rows=5, used_up=False), BUDGET).threshold == 0.2
