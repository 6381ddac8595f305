"""Loops whose results can be worked out."""

import os
import signal
from pathlib import Path

import torch
from torch import nn

from driftsync.coordinator import start_loop


def simulate(train, n_sites=2, **settings):
    return start_loop(train, n_sites, backend="simulator", **settings)


def network():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))


def rows(site, steps):
    X = torch.randn(steps, 16, 5, generator=torch.Generator().manual_seed(site))
    return list(zip(X, X[..., :1] - X[..., 1:2], strict=True))


def error_of(model):
    """An untrained model has about 2."""
    ((X, y),) = rows(99, 1)
    return nn.functional.mse_loss(model(X.to(next(model.parameters()).dtype)).float(), y).item()


def fit(site, model, optimizer, steps=60):
    for X, y in rows(site.index, steps)[site.steps :]:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(X.to(next(model.parameters()).dtype)).float(), y)
        loss.backward()
        optimizer.step()
        site.log(loss=loss)


def regression(site, make=network, steps=60):
    torch.manual_seed(site.index)
    model = make()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    site.share(model, optimizer)
    fit(site, model, optimizer, steps)


def tally(site, steps=40, before_step=lambda site: None, weight=1.0):
    """Each step adds to an entry of its own, so the result shows how often each got into it."""
    model = nn.ParameterList([torch.zeros(site.count, steps), torch.full((1,), 10.0)])
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    site.share(model, optimizer, weight)
    while site.steps < steps:
        before_step(site)
        optimizer.zero_grad()
        (-model[0][site.index, site.steps]).backward()
        optimizer.step()
    return model


def die_once(folder, index, step, site):
    if (site.index, site.steps) == (index, step) and not Path(folder, "died").exists():
        Path(folder, "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
