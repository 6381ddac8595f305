import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulated_faults import faults_in, simulate
from driftsync.protocol import messages as m
from driftsync.protocol import vectors
from driftsync.protocol.coordinator import Coordinator
from driftsync.protocol.rules import Rules
from driftsync.protocol.site import Site
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.sites.feeds import SourceFeed
from driftsync.workers.sites.runner import Runner, SiteSpec
from tests.learners import Walker
from tests.protocol.test_machines import initialize


def test_through_any_faults_a_run_ends_with_the_guarantee_kept_and_each_row_once():
    struck = faults_in(range(300))
    for fault in ("kill", "stall", "freeze", "cut off", "coordinator"):
        for phase in ("GATHERING", "WARM-UP", "TRAINING", "POLLING", "COLLECTING"):
            assert struck[fault, phase] > 0


@pytest.mark.parametrize(("bits", "density"), [(8, 0), (4, 0), (4, 0.1)])
def test_with_compression_the_weights_get_each_row_too(bits, density):
    """What is kept back dies with a site, so a row's mark need only be nearer one than none."""

    def check(simulation, shares):
        for site, share in enumerate(shares):
            if share and site not in simulation.given_up:
                marks = simulation.coordinator.estimate[1:][share]
                assert marks.min() > 0.5 / len(shares) and marks.max() < 1.5

    plain = {"momentum": 0, "outer_rate": 1, "correction": False}
    for seed in range(50):
        simulate(seed, check, bits=bits, density=density, **plain)


def test_a_finished_site_gives_its_start_to_a_coordinator_that_has_none():
    site = Runner(SiteSpec(0, SourceFeed([[1.0]].__iter__)), 1, Rules(), make_trainer(Walker(1)))
    site.receive(m.Admit(1, 0, 0, 0, 1, m.Mark(), False, False))
    site.receive(replace(initialize(estimate=np.array([5.0])), theta=math.inf))
    while site.has_work:
        site.work()
    site.receive(m.Hello(2, 0, 0))
    offer, done = site.receive(m.Admit(2, 0, 0, 0, 1, m.Mark(), True, False))
    assert (vectors.unpack(offer.state).tolist(), done.status) == ([5], m.Status.DONE)


def test_a_site_reports_no_steps_between_a_new_coordinators_hello_and_its_admission():
    site = Site(0, 1, Rules(open_ended=True), make_trainer(Walker(1)))
    site.receive(m.Admit(1, 0, 0, 0, 1, m.Mark((31,), 31, 31), False, False))
    site.receive(m.Hello(2, 0, 0))
    assert site.set_status(m.Status.IDLE) + site.set_supply(is_short=True) == []
    site.receive(m.Admit(2, 0, 0, 0, 1, m.Mark(), False, False))
    notices = site.set_status(m.Status.IDLE) + site.set_supply(is_short=True)
    assert [(type(one), one.steps) for one in notices] == [(m.StatusUpdate, 0), (m.Supply, 0)]


def test_a_seed_replays_its_trace():
    assert simulate(7).trace == simulate(7).trace != simulate(8).trace


def test_the_check_fails_if_a_site_does_not_go_back_for_a_new_coordinator(monkeypatch):
    admit = Site._admit

    def stubborn(site, order):
        mark = site.mark
        notices = admit(site, order)
        site.mark = site.in_estimate = max(mark, site.mark)
        return notices

    monkeypatch.setattr(Site, "_admit", stubborn)
    with pytest.raises(AssertionError, match=r"rows are in E(.|\n)*FAULT(.|\n)*replay it with"):
        faults_in(range(200))


def test_the_check_fails_if_commits_lag_behind_a_source_that_cannot_replay(monkeypatch):
    monkeypatch.setattr(Coordinator, "needs_every_commit", False)
    with pytest.raises(AssertionError, match="rows are in E"):
        for seed in [380, *range(400)]:  # few seeds show it; the first is known to
            simulate(seed)
