"""Sites that read from sources take fair shares of each round, and wait for no stream."""

import itertools
import time

import numpy as np
import pytest

from driftsync.coordinator import start_run
from driftsync.protocol import messages as m
from driftsync.workers.sites.site_clock import Activity, SiteClock
from tests.clusters import eventually
from tests.learners import Walker
from tests.protocol.test_machines import coordinator, notice

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def steps_of(size, site, count):
    """Site i moves coordinate i alone."""
    step = np.eye(3)[site] * size
    return lambda start=0: itertools.repeat(step, count - start)


@pytest.mark.parametrize("max_lag", [0, "auto"])
def test_a_site_whose_drift_is_small_does_not_run_through_its_rows(max_lag):
    sources = [steps_of(size, site, 300) for site, size in enumerate([1, 1, 1e-6])]
    settings = {"threshold": 1e-9, "min_radius": 0.5, "max_lag": max_lag, "backend": "simulator"}
    run = start_run(Walker(3), sources, **settings)
    spreads = [np.ptp(list(run.report.site_rows.values())) // 3 for _ in run.rounds()]
    assert len(spreads) > 100
    assert max(spreads) <= 3
    assert run.result().state == pytest.approx([100, 100, 1e-4])


def test_a_longer_source_has_e_to_itself_once_the_others_are_well_over():
    sources = [steps_of(1, 0, 20), steps_of(1, 1, 1000)]
    run = start_run(Walker(3), sources, threshold=1e-9, min_radius=2, backend="simulator")
    short, long, _ = run.result().state
    assert short == pytest.approx(10)
    assert 960 < long < 990


@pytest.mark.parametrize("pause", [0.002, 0.07], ids=["never idle", "idle between batches"])
def test_a_slow_stream_does_not_hold_up_a_fast_one(client, pause):
    def trickle():
        while True:
            time.sleep(pause)
            yield np.zeros(3)

    def is_far_ahead():
        rows = run.report.site_rows
        return rows[0] > 3000 + 2 * rows[1]

    with start_run(Walker(3), [steps_of(1, 0, 10**9), trickle], max_round_seconds=0.1) as run:
        eventually(is_far_ahead)


def test_a_site_that_has_data_again_is_put_level_with_the_slowest():
    machine = coordinator(lead=8, open_ended=True)
    machine.receive(notice(m.StatusUpdate, 1, steps=0, status=m.Status.IDLE))
    assert machine.receive(notice(m.StatusUpdate, 0, steps=100)) == [m.Resume(1, 1, 1, 0, 0, 0)]
    back = machine.receive(notice(m.StatusUpdate, 1, steps=0))
    assert m.Place(1, 1, 1, 1, steps=0, place=100) in back
    assert {order.limit for order in back if isinstance(order, m.Resume)} == {200}


def test_a_site_is_short_of_data_while_it_often_waits_for_it():
    clock, now = SiteClock(), 50.0
    clock.switch(Activity.STARVED, 0.0)  # a source that is slow to open isn't held against it
    verdicts = []
    for starved in 0.25, 0.5, 0.25, 0.0:
        clock.switch(Activity.COMPUTING, now)
        clock.switch(Activity.STARVED, now + 0.125 * (1 - starved))
        clock.switch(Activity.COMPUTING, now := now + 0.125)
        verdicts.append(clock.is_short_of_data)
    assert verdicts == [False, True, True, False]
    assert clock.time == pytest.approx((0.375, 0))
