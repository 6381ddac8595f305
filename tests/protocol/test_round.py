"""The claims of the FGM paper, held against the round's arithmetic alone."""

import math

import numpy as np
import pytest

from driftsync.protocol.round import Round, SiteCounter
from driftsync.protocol.safe_functions import BUILT_IN, Zone

E = np.array([6.0, 8.0])  # with a threshold of 0.2 the radius is 2, so a ball has φ(0) = −2


def opened(k, function="ball"):
    fgm = Round(Zone(function, E, threshold=0.2, min_radius=1e-3), k)
    fgm.start_subround(fgm.opening_psi())
    return fgm


def poll(fgm, phis):
    for site, phi in enumerate(phis):
        assert not fgm.poll_is_complete()
        fgm.record_phi(site, phi)
    assert fgm.poll_is_complete()
    fgm.finish_poll()


def walk(fgm, seed):
    """Move one site at a time until the round is over. Yields the drifts after each move."""
    rng, drifts = np.random.default_rng(seed), np.zeros((fgm.k, len(E)))
    while not fgm.used_up:
        counters = [SiteCounter(fgm.theta, fgm.zone.phi(drift), fgm.k) for drift in drifts]
        while not fgm.needs_poll():
            site = rng.integers(fgm.k)
            drifts[site] += rng.normal(0.01, 0.05, len(E))
            fgm.count(site, counters[site].update(fgm.zone.phi(drifts[site])))
            yield drifts
        poll(fgm, map(fgm.zone.phi, drifts))


def test_a_round_opens_with_psi_at_k_times_phi_of_zero():
    assert opened(k=3).psi == -6


def test_the_quantum_is_minus_psi_over_2k_and_is_never_rounded_up():
    fgm = opened(k=3)
    assert fgm.theta == 1
    poll(fgm, [-1.0, 0.0, 0.0])
    assert 1 / 6 - 1e-7 < fgm.theta <= 1 / 6


def test_a_sites_counter_is_the_most_whole_quanta_that_its_phi_has_risen_by():
    counter = SiteCounter(theta=0.5, z=-2.0, k=10)
    assert [counter.update(phi) for phi in (-1.6, -1.5, -3.0, -1.1, 0.1)] == [0, 1, 0, 0, 3]
    assert (counter.value, counter.next_phi()) == (4, 0.5)


def test_a_subround_ends_when_the_counters_sum_to_more_than_k():
    fgm = opened(k=3)
    fgm.count(0, 2)
    fgm.count(1, 1)
    assert not fgm.needs_poll()
    fgm.count(2, 1)
    assert fgm.needs_poll()


@pytest.mark.parametrize(("psi", "over"), [(-0.041, False), (-0.04, True), (1.0, True)])
def test_a_round_ends_when_psi_reaches_epsilon_times_k_phi_of_zero(psi, over):
    fgm = opened(k=2)
    poll(fgm, [psi, 0.0])
    assert fgm.used_up is over


@pytest.mark.parametrize("function", BUILT_IN)
@pytest.mark.parametrize("k", [1, 2, 7])
def test_while_c_is_at_most_k_psi_is_negative_and_the_mean_drift_is_safe(function, k):
    for seed in range(5):
        fgm = opened(k, function)
        for drifts in walk(fgm, seed):
            if not fgm.needs_poll():
                assert math.fsum(map(fgm.zone.phi, drifts)) < 0
                assert fgm.zone.phi(drifts.mean(axis=0)) < 0


def test_drifts_that_sites_start_with_count_in_the_opening_psi():
    assert opened(k=3).opening_psi([0.5, 0.25]) == -5.25
    assert opened(k=3, function="norm").opening_psi([0.5]) is None
