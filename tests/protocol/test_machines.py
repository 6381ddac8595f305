"""Each state machine alone, driven by hand."""

import dataclasses
import math
import random

import numpy as np
import pytest

from driftsync.protocol import messages as m
from driftsync.protocol import vectors
from driftsync.protocol.coordinator import Coordinator, RoundClosed
from driftsync.protocol.drift_scale import DriftScale
from driftsync.protocol.pace import Pace
from driftsync.protocol.roster import Commit
from driftsync.protocol.rules import DivergedError, Rules
from driftsync.protocol.site import Site

E = np.array([6.0, 8.0])  # with a threshold of 0.2 the radius is 2, and the first θ is 1


def kinds(outputs):
    return [type(output) for output in outputs]


def notice(kind, site, *fields, round=1, subround=1, steps=1, status=m.Status.ACTIVE):
    return kind(site, 1, 1, round, subround, steps, status, *fields)


def drift(site, values, **stamp):
    return notice(m.Xs, site, vectors.pack(np.array(values)), (0, 1), 32, 0.0, 0.0, 0.0, **stamp)


def coordinator(warm_up=False, **rules):
    machine = Coordinator(Rules(warm_up=warm_up, **rules), [0, 1], Commit(estimate=E))
    machine.start()
    assert kinds(machine.receive(notice(m.Join, 0, True, steps=0))) == [m.Admit]
    assert kinds(machine.receive(notice(m.Join, 1, True, steps=0))) == [m.Admit, m.Initialize]
    return machine


def polled(machine, phis):
    assert kinds(machine.receive(notice(m.Increment, 0, 3))) == [m.EndSubRound]
    assert machine.receive(notice(m.Fs, 0, phis[0])) == []
    return machine.receive(notice(m.Fs, 1, phis[1]))


def test_increments_are_acknowledged_until_they_exceed_k():
    machine = coordinator()
    assert machine.receive(notice(m.Increment, 0, 1)) == [m.Resume(1, 1, 1, 0, 1, 0)]
    assert machine.receive(notice(m.Increment, 0, 1)) == [m.Resume(1, 1, 1, 0, 2, 0)]
    assert machine.receive(notice(m.Increment, 1, 1)) == [m.EndSubRound(1, 1, 1)]


@pytest.mark.parametrize("drift_comes_first", [True, False])
def test_no_poll_waits_for_a_site_that_has_sent_its_drift(drift_comes_first):
    """Under top-k the others would otherwise finish their periods, but a polled site may not."""
    rules = Rules(measured=True, bits=4, density=0.1, lead=8, open_ended=True, warm_up=False)
    scale = DriftScale(squares=1.0, steps=8.0, total_steps=8.0)
    machine = Coordinator(rules, [0, 1], Commit(estimate=E, scale=scale))
    machine.start()
    for site in 0, 1:
        machine.receive(notice(m.Join, site, True, steps=0))
    notices = [notice(m.Increment, 0, 3), drift(1, [0.1, 0.0], steps=8)]
    outputs = [
        out for one in notices[:: -1 if drift_comes_first else 1] for out in machine.receive(one)
    ]
    assert kinds(outputs)[-1] is m.EndRound


def test_room_in_the_zone_starts_a_subround_with_theta_from_psi():
    assert polled(coordinator(), [1.0, -2.0]) == [m.Theta(1, 1, 2, 0.25, 0)]


def test_a_used_up_zone_ends_the_round_with_the_mean_drift():
    machine = coordinator()
    assert kinds(polled(machine, [1.0, -1.03])) == [m.EndRound]
    machine.receive(drift(0, [3.0, 0.0]))
    closed, initialize = machine.receive(drift(1, [-1.0, 0.0]))
    assert vectors.unpack(initialize.estimate).tolist() == [1.0, 0.0]
    assert closed.commit.estimate.tolist() == [7.0, 8.0]
    assert (closed.commit.rows, closed.drift, initialize.rows) == (64, 0.5, 64)


def test_a_stale_increment_is_dropped_but_its_progress_is_kept():
    machine = coordinator(lead=5)
    polled(machine, [-1.0, -1.0])
    assert machine.receive(notice(m.Increment, 1, 3, steps=4)) == []
    assert machine.roster.records[1].steps == 4


def test_a_site_at_the_pace_limit_goes_on_when_the_slowest_does():
    machine = coordinator(lead=5)
    assert machine.receive(notice(m.StatusUpdate, 0, steps=5)) == []
    assert machine.receive(notice(m.StatusUpdate, 1, steps=2)) == [m.Resume(1, 1, 1, 0, 0, 7)]


def test_warm_up_does_not_wait_for_an_idle_site():
    machine = coordinator(warm_up=True)
    assert machine.receive(drift(0, [2.0, 0.0], subround=0)) == []
    idle = {"subround": 0, "steps": 0, "status": m.Status.IDLE}
    assert kinds(machine.receive(notice(m.StatusUpdate, 1, **idle))) == [m.EndRound]
    assert kinds(machine.receive(drift(1, [0.0, 0.0], **idle))) == [RoundClosed, m.Initialize]


def test_time_ends_a_round_only_once_a_site_has_trained_in_it():
    machine = coordinator(max_round_seconds=5)
    for site in (0, 1):
        machine.receive(notice(m.StatusUpdate, site, steps=0, status=m.Status.IDLE))
    assert machine.tick(60) == []
    assert kinds(machine.receive(notice(m.StatusUpdate, 0, status=m.Status.IDLE))) == [m.EndRound]


def test_a_sync_during_collection_waits_for_one_more_round():
    machine = coordinator()
    polled(machine, [1.0, 1.0])
    machine.sync(1)
    machine.receive(drift(0, [0.0, 0.0]))
    assert kinds(machine.receive(drift(1, [0.0, 0.0]))) == [RoundClosed, m.Initialize, m.EndRound]
    assert machine.synced == 0
    for site in (0, 1):
        machine.receive(drift(site, [0.0, 0.0], round=2))
    assert machine.synced == 1


def test_a_coordinator_with_no_e_waits_for_the_offer_of_a_site_that_trained_and_is_done():
    machine = Coordinator(Rules(), [0], Commit())
    machine.start()
    machine.receive(notice(m.Join, 0, False, steps=2))
    done = {"steps": 2, "status": m.Status.DONE}
    assert machine.receive(notice(m.StatusUpdate, 0, **done)) == []
    assert m.Initialize in kinds(machine.receive(notice(m.Offer, 0, vectors.pack(E), **done)))


def test_pace_is_the_slowest_site_plus_the_lead():
    rng, pace, steps = random.Random(0), Pace(Rules(lead=3)), {}
    for _ in range(2000):
        site = rng.randrange(4)
        steps[site] = rng.choice([None, *range(6)])
        pace.note(site, steps[site])
        assert pace.limit == min((s + 3 for s in steps.values() if s is not None), default=0)


class Model:
    weights = None
    decay = 1.0
    worthwhile_steps, site_weight = 0, 1
    take_logs, describe_optimizer = tuple, int

    def read_state(self):
        return self.state

    def begin_round(self, zone, state, correction, rows, sites):
        self.state, self.correction = state.copy(), correction


def initialize(round=1, estimate=E, limit=0, mean_steps=0.0):
    fields = {"theta": 1.0, "limit": limit, "period": 0, "rows": 0, "sites": 2}
    fields |= {"estimate": vectors.pack(estimate), "mean_steps": mean_steps}
    fields["mean_rows"] = 32 * mean_steps
    return m.Initialize(1, round, 1, regrouped=round == 1, **fields)


def site(limit=0, **rules):
    machine = Site(0, 1, Rules(**rules), Model())
    machine.receive(m.Admit(1, 0, 0, 0, 1, m.Mark(), False, False))
    machine.receive(initialize(limit=limit))
    return machine


def train(machine, phi, steps=1):
    steps += machine.mark.steps
    return machine.trained(m.Mark((0, steps), steps, 32 * steps), phi, 0.0, 0.0, False)


def test_a_site_waits_until_its_whole_counter_is_acknowledged():
    machine = site()
    assert train(machine, -1.1) == []
    assert [n.amount for n in train(machine, 0.1)] == [2]
    machine.receive(m.Resume(1, 1, 1, 0, 1, 0))
    assert machine.allowance == 0
    machine.receive(m.Resume(1, 1, 1, 0, 2, 0))
    assert machine.allowance > 0
    assert machine.phi_limit == 1.0


def test_a_site_reports_at_the_pace_limit_and_waits():
    machine = site(limit=3)
    assert kinds(train(machine, -2.0, steps=3)) == [m.StatusUpdate]
    assert machine.allowance == 0


def test_a_site_ignores_orders_of_another_round_or_subround():
    machine = site()
    assert machine.receive(m.EndRound(1, 0, 1, False)) == []
    assert machine.receive(m.EndSubRound(1, 1, 0)) == []
    assert machine.receive(m.EndRound(0, 1, 1, False)) == []
    assert kinds(machine.receive(m.EndSubRound(1, 1, 1))) == [m.Fs]


def test_corrections_sum_to_zero_when_sites_take_different_numbers_of_steps():
    sites, drifts = [site(correction=True), site(correction=True)], np.array([[1.0, 0], [-3, 2]])
    for machine, steps, change in zip(sites, (1, 7), drifts, strict=True):
        machine.model.state += change
        train(machine, -2.0, steps)
        machine.receive(m.EndRound(1, 1, 1, False))
        machine.receive(initialize(2, drifts.mean(axis=0), mean_steps=4.0))
    first, second = (machine.model.correction for machine in sites)
    assert first.tolist() == [0.5 * (-0.25 - 1) / 4, 0.5 * 0.25 / 4]
    assert (first + second).tolist() == [0, 0]


def test_a_drift_that_is_not_finite_never_leaves_its_site():
    machine = site()
    machine.model.state[0] = math.nan
    with pytest.raises(DivergedError):
        machine.receive(m.EndRound(1, 1, 1, False))


def test_steps_taken_while_the_drift_travels_are_added_to_the_next_e():
    machine = site(max_lag=2)
    machine.model.state += [1, 0]
    train(machine, -2.0)
    (xs,) = machine.receive(m.EndRound(1, 1, 1, False))
    assert (xs.goes_on, machine.allowance) == (True, 2)
    machine.model.state += [0, 1.5]
    train(machine, 0.0, steps=2)
    assert machine.allowance == 0
    assert [n.amount for n in machine.receive(initialize(2, np.array([0.5, 0])))] == [1]
    assert (machine.model.state - E).tolist() == [0.5, 1.5]
    assert machine.allowance == 1  # the first of the two steps may have raised the counter


@pytest.mark.parametrize(("max_lag", "left"), [(None, 0), (10, 8)])
def test_the_automatic_lag_ends_when_phi_has_risen_by_a_quarter_of_the_zone(max_lag, left):
    machine = site(max_lag=max_lag)
    quarter = -machine.zone.phi_zero / 4
    train(machine, -1.5, steps=20)
    machine.receive(m.EndRound(1, 1, 1, False))
    train(machine, -1.5 + 0.9 * quarter)
    assert machine.allowance == 9
    train(machine, -1.5 + quarter)
    assert machine.allowance == left


@pytest.mark.parametrize(("model_bytes", "lead"), [(100, 40), (4_000, 20), (10**6, 10)])
def test_a_small_model_has_a_longer_lead(model_bytes, lead):
    pace = Pace(Rules(lead=1000, max_lag=None))
    pace.note(0, 0)
    pace.start_round(last_round=40, ceiling=0, period=0, model_bytes=model_bytes)
    assert pace.limit == lead


@pytest.mark.parametrize("arrived", [True, False])
def test_a_top_k_drift_counts_once_whether_or_not_a_dead_coordinator_got_it(arrived):
    random, start = np.random.default_rng(0), np.ones(100)
    first, second = random.normal(size=(2, 100))
    machine = Site(0, 1, Rules(bits=4, density=0.1, max_lag=2), Model())
    machine.receive(m.Admit(1, 0, 0, 0, 1, m.Mark(), False, False))
    machine.receive(initialize(estimate=start))
    machine.model.state += first
    train(machine, -2.0)
    (xs,), mark = machine.receive(m.EndRound(1, 1, 1, False)), machine.mark
    machine.model.state += second
    train(machine, -2.0)
    committed = start + arrived * vectors.unpack(xs.drift)
    machine.receive(m.Hello(2, 0, 0))
    machine.receive(m.Admit(2, 0, 0, 0, 1, mark if arrived else m.Mark(), False, False))
    machine.receive(dataclasses.replace(initialize(estimate=committed), epoch=2, theta=0.0))
    (rest,) = machine.receive(m.EndRound(2, 1, 1, True))
    assert committed + vectors.unpack(rest.drift) == pytest.approx(start + first + second)
