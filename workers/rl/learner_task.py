"""A learner as a Dask task."""

from __future__ import annotations

import pickle
from contextlib import ExitStack

from distributed import Status, get_worker, secede

from ..sites import single_threaded
from .settings import load_class


def run_learner(arguments: bytes) -> None:
    """The arguments come pickled, so that the scheduler imports no torch and no user's module."""
    secede()
    plan, start, device = pickle.loads(arguments)
    learner = load_class(plan.design.algorithm.learner)
    worker = get_worker()
    try:
        with single_threaded(), ExitStack() as stack:
            learner(plan, start, device, stack).serve()
    except ConnectionError:
        # A worker that closes takes its links along, and the client sees the learner go.
        if worker.status in (Status.running, Status.paused):
            raise
