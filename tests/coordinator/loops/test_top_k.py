"""What ``compression="topk"`` chooses for a loop."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from driftsync.coordinator.loops import start
from driftsync.protocol import outer_step
from tests.coordinator.loops.loops import regression, simulate

#: Its steps settle at the rate, as the others' do.
HEAVY = partial(torch.optim.SGD, momentum=0.9, dampening=0.9)


def pushes(site, make, rate=lambda step: 1.0, steps=400):
    """The gradient is −1 throughout, so the result shows how much the outer step adds."""
    model = torch.nn.ParameterList([torch.zeros(4)])
    optimizer = make(model.parameters(), lr=1.0)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    site.share(model, optimizer)
    model[0].grad = -torch.ones(4)
    for _ in range(steps):
        optimizer.step()
        scheduler.step()


def gain(**loop):
    """How far E moves in a late round, over the sites' own steps."""
    run = simulate(partial(pushes, **loop), compression="topk", publish_estimate=True)
    before, after = list(run.rounds())[-10:-8]
    return (after.estimate[0] - before.estimate[0]) / ((after.rows - before.rows) / 2)


@pytest.mark.parametrize(("delay", "period"), [(0.005, 2), (0.02, 8)])
def test_rounds_are_short_only_on_a_quick_link(delay, period, monkeypatch):
    monkeypatch.setattr(start, "_TIMING", replace(start._TIMING, delay=delay))
    run = simulate(partial(regression, steps=200), compression="topk")
    assert np.median(np.diff([summary.rows for summary in run.rounds()])) == 2 * period


@pytest.mark.parametrize(
    ("make", "beta"), [(torch.optim.SGD, 0.85), (HEAVY, 0.5), (torch.optim.Adam, 0)]
)
def test_the_outer_momentum_suits_the_optimiser(make, beta):
    assert gain(make=make) == pytest.approx(1 / (1 - beta), rel=0.02)


def test_a_warm_up_is_not_taken_for_overshooting(monkeypatch):
    loop = {"make": torch.optim.SGD, "rate": lambda step: min(1, (step + 1) / 300)}
    assert gain(**loop) == pytest.approx(1 / 0.15, rel=0.02)
    monkeypatch.setattr(outer_step, "_is_settling", lambda xs: False)
    assert gain(**loop) == pytest.approx(1, rel=0.02)


def test_a_loop_converges_where_momentum_would_overshoot():
    rule = torch.randn(500, generator=torch.Generator().manual_seed(0))

    def train(site):
        model = torch.nn.Linear(500, 1, bias=False)
        site.share(model, optimizer := torch.optim.SGD(model.parameters(), lr=0.015))
        for X in torch.randn(1000, 32, 500):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(X)[:, 0], X @ rule).backward()
            optimizer.step()

    found = simulate(train, compression="topk").result()["weight"][0]
    assert (found - rule).norm() < 0.1 * rule.norm()
