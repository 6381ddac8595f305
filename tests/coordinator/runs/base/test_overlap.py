"""Sites that train on while their messages travel, on simulated links."""

import time

import numpy as np
import pytest

from driftsync.coordinator import start_run
from driftsync.coordinator.runs import RunSettings, Timing, start_on_feeds
from driftsync.coordinator.runs.base.sources import source_spec
from driftsync.workers.models.choose import make_trainer
from tests.learners import Walker

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")

SLOW = Timing(step=1, spread=1.01, delay=1, jitter=0.01)


def walk(steps, size=3, seed=0, length=0.01):
    moves = length * (1 + np.random.default_rng(seed).normal(size=(steps, size)))
    return moves, lambda start=0: iter(moves[start:])


def simulate(sources, timing=SLOW, start=np.ones(3), **settings):  # noqa: B008
    learner = Walker(len(start))
    learner.state = start.copy()
    run = start_on_feeds(
        make_trainer(learner),
        [source_spec(site, source, 1) for site, source in enumerate(sources)],
        RunSettings(backend="simulator", max_round_seconds=None, **settings),
        client=None,
        began=time.monotonic(),
        timing=timing,
    )
    return run.result().state, run.report


def share_computing(report):
    computing = sum(report.site_computing.values())
    return computing / (computing + sum(report.site_waiting.values()))


@pytest.mark.parametrize("max_lag", [0, 1, 5, "auto"])
@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 0.1},
        {"sync": "periodic", "period": 7},
        {"compression": "int4"},
        {"compression": "topk", "momentum": 0},
    ],
    ids=str,
)
def test_every_step_reaches_e_once_and_weighs_the_same(max_lag, settings):
    walks, sources = zip(*(walk(203, 200, seed) for seed in range(3)), strict=True)
    state, report = simulate(sources, start=np.ones(200), max_lag=max_lag, **settings)
    assert report.rounds > 5
    assert state == pytest.approx(1 + np.sum(walks, axis=(0, 1)) / 3)


def test_a_lag_hides_a_slow_link():
    sources = [walk(600, seed=seed)[1] for seed in range(4)]
    waiting, overlapped = (simulate(sources, threshold=0.2, max_lag=lag)[1] for lag in (0, "auto"))
    assert share_computing(waiting) < 0.85 < 0.95 < share_computing(overlapped)
    assert sum(overlapped.site_computing.values()) == pytest.approx(4 * 600, rel=0.02)


@pytest.mark.parametrize("max_lag", [0, 2, 6])
def test_a_site_runs_no_further_ahead_than_its_lag(max_lag):
    """Each step fills the zone, and an answer takes as long as a hundred steps."""
    endless_wait = Timing(step=1, delay=50, jitter=0.01)
    settings = {"threshold": 1e-9, "min_radius": 1e-9, "max_lag": max_lag}
    _, report = simulate([walk(100)[1]], endless_wait, **settings)
    steps = np.diff([summary.rows // 3 for summary in report.history])
    assert steps.max() == max_lag + 1


@pytest.mark.parametrize("compression", [None, "topk"])
def test_sync_and_stop_collect_the_steps_that_ran_ahead(where, compression):
    def source(start=0):
        while True:
            yield np.ones(50)

    settings = {"sync": "periodic", "period": 5, "max_lag": 3, "momentum": 0}
    with start_run(Walker(50), [source], compression=compression, **settings, **where) as run:
        next(summary for summary in run.rounds() if summary.round > 5)
        run.sync()
        run.stop()
        assert run.result().state == pytest.approx(run.report.rows / 50)


def test_subrounds_are_kept_only_where_a_model_costs_more_than_a_poll():
    """Only one site moves, so the first subround uses little more than half of the zone."""
    size, start = 1000, np.ones(1000)
    sources = [walk(2000, size, length=0.001)[1], *[walk(2000, size, length=0)[1]] * 3]

    def subrounds(rate, max_lag="auto"):
        timing = Timing(step=1, delay=0.1, jitter=0.001, rate=rate)
        report = simulate(sources, timing, start, threshold=0.01, max_lag=max_lag)[1]
        return report.subrounds / report.rounds

    assert subrounds(rate=np.inf) < 1.5 < subrounds(rate=size) < subrounds(np.inf, max_lag=0)


def test_the_outer_rate_multiplies_every_step_but_the_last():
    moves, source = walk(30)
    state, _ = simulate([source], sync="periodic", period=12, outer_rate=2)
    assert state == pytest.approx(1 + 2 * moves[:24].sum(axis=0) + moves[24:].sum(axis=0))


def test_an_outer_rate_that_could_have_no_effect_is_refused():
    with pytest.raises(ValueError, match="outer_rate has no effect under sync='once'"):
        RunSettings(sync="once", outer_rate=2)


def test_in_long_rounds_the_pace_costs_few_round_trips():
    """A round trip takes as long as 100 steps, and the zone never fills."""
    sources = [walk(5000, seed=seed)[1] for seed in range(4)]
    _, report = simulate(sources, Timing(step=1, delay=50, jitter=0.01), threshold=1000)
    assert share_computing(report) > 0.7
