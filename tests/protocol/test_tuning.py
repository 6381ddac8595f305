import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import cosine

from driftsync.protocol.rules import Rules
from driftsync.protocol.tuning import DriftSimilarity, RoundStats, Tuning

AUTO, BUDGET = Rules(auto=True), Rules(budget=1.0, rows=10_000)


def stats(**fields):
    return dataclasses.replace(RoundStats(None, 2, 100, 10, True, 1000, 1000, 8), **fields)


def test_the_similarity_is_the_cosine_between_two_rounds_drifts_at_the_sites_in_both():
    first, second = np.random.default_rng(0).normal(1, size=(2, 4, 7))
    similarity = DriftSimilarity()
    assert similarity.update(dict(enumerate(first))) is None
    expected = 1 - cosine(first[:3].ravel(), second[:3].ravel())
    assert similarity.update(dict(zip([0, 1, 2, 9], second, strict=True))) == pytest.approx(
        expected
    )
    assert similarity.update({0: np.zeros(7)}) is None


@pytest.mark.parametrize(
    ("similarity", "settled"), [(-0.5, 0.25), (0, 0.25), (1, 0.1), (None, 0.5)]
)
def test_auto_settles_tighter_the_more_the_drifts_repeat(similarity, settled):
    tuning = Tuning.first(AUTO)
    for _ in range(60):
        tuning = tuning.after(stats(similarity=similarity), AUTO)
    assert tuning.threshold == pytest.approx(settled, rel=1e-3)


def test_a_budget_loosens_after_a_short_round_and_tightens_after_a_long_one():
    before = Tuning(0.2, bytes=900)  # a round costs 100 bytes, so it should have 100 rows
    short, right, long = (before.after(stats(rows=n), BUDGET).threshold for n in (50, 100, 200))
    assert short > right == 0.2 > long


def test_a_round_that_was_cut_short_does_not_loosen_the_threshold():
    assert Tuning(0.2, bytes=900).after(stats(rows=5, used_up=False), BUDGET).threshold == 0.2
