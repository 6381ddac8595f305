"""With no threshold, the zone follows the drift and not ‖E‖."""

import numpy as np
import pytest

from driftsync.coordinator import start_run
from tests.learners import Walker


def history(start, scale=1.0, trend=0.1, steps=400, **settings):
    learner = Walker(20)
    learner.state += start
    walks = scale * (trend + np.random.default_rng(0).normal(size=(3, steps, 20)))
    sources = [lambda start=0, walk=walk: iter(walk[start:]) for walk in walks]
    run = start_run(learner, sources, backend="simulator", **settings)
    run.result()
    return [summary.rows // 60 for summary in run.report.history]


def test_rounds_are_the_same_wherever_the_model_starts_and_whatever_its_scale():
    from_zero = history(0.0)
    assert 10 < len(from_zero) < 50
    assert history(1e4) == history(1e4, scale=1 / 64) == from_zero


def test_a_threshold_that_is_given_is_still_relative_to_the_norm():
    assert len(history(1e4, threshold=0.2)) == 2 < len(history(10.0, threshold=0.2))


def test_a_model_that_goes_nowhere_gets_ever_longer_rounds():
    lengths = np.diff(history(5.0, trend=0, steps=3000))[:-1]
    assert lengths[0] < 10 < 40 < lengths[-1]


@pytest.mark.parametrize(("first", "second"), [(0.2, None), (None, 0.2), (None, None)])
def test_a_resumed_run_sizes_its_zone_as_it_began(tmp_path, first, second):
    def source(start=0):
        return iter(np.ones((300 - start, 2)))

    place = {"backend": "simulator", "checkpoint": tmp_path}
    learner = Walker(2)
    learner.state += 100
    with start_run(learner, [source], threshold=first, **place) as run:
        before = next(summary for summary in run.rounds() if summary.rows > 150)
    after = next(start_run(learner, [source], threshold=second, resume=True, **place).rounds())
    if first:
        assert after.threshold == 0.2
    else:
        assert before.threshold < after.threshold < 0.15
        assert after.subrounds  # it needs no second warm-up
