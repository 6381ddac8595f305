import math

import numpy as np
import pytest

from driftsync.workers.monitoring.adwin import WINDOW, Adwin


def first_cut(values, delta=1e-5, piece=100):
    adwin = Adwin(delta, 32, centre=5, spread=1e-9)  # 0 and 10 are squeezed to 0 and 1
    pieces = (values[at : at + piece] for at in range(0, len(values), piece))
    return next(filter(None, (adwin.add(10 * one) for one in pieces)), None)


def coins(seed, *stretches):
    random = np.random.default_rng(seed)
    return np.concatenate([random.random(n) < p for n, p in stretches]).astype(float)


def first_by_the_paper(values, delta):
    """Tries every split of every window."""
    for n in range(32, len(values) + 1, 32):
        window, n0 = values[:n], np.arange(1, n)
        head = np.cumsum(window)[:-1]
        m, level = 1 / (1 / n0 + 1 / (n - n0)), math.log(2 * math.log(n) / delta)
        epsilon = np.sqrt(2 / m * window.var() * level) + 2 / (3 * m) * level
        if (abs(head / n0 - (window.sum() - head) / (n - n0)) > epsilon).any():
            return n


@pytest.mark.parametrize("seed", range(5))
def test_it_notices_a_change_about_when_trying_every_split_would(seed):
    values = coins(seed, (2000, 0.1), (2000, 0.3))
    exact = first_by_the_paper(values, 1e-5)
    assert exact <= first_cut(values).noticed <= exact + 96


@pytest.mark.parametrize("piece", [7, 1000, 10**6])
@pytest.mark.parametrize("before", [1000, 3 * WINDOW + 5])
def test_it_finds_the_place_and_the_means_however_the_values_come(before, piece):
    cut = first_cut(coins(0, (before, 0.6), (1000, 0.05)), piece=piece)
    assert abs(cut.place - before) < 20 and before < cut.noticed < before + 100
    assert (cut.before, cut.after) == pytest.approx((6, 0.5), abs=0.6)


def test_steady_values_raise_fewer_alarms_than_delta_allows():
    streams = 200
    alarms = sum(bool(first_cut(coins(seed, (3200, 0.3)), 0.002, 3200)) for seed in range(streams))
    assert alarms < 0.002 * 100 * streams / 4
