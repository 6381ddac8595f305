"""A learner as a Dask task."""

from __future__ import annotations

import pickle

from ...cluster.member import Member
from ..sites import single_threaded
from .settings import load_class


def run_learner(member: Member, arguments: bytes) -> None:
    """The arguments come pickled, so that the scheduler imports no torch and no user's module."""
    plan, start, device = pickle.loads(arguments)
    learner = load_class(plan.design.algorithm.learner)
    with single_threaded():
        learner(plan, start, device, member).serve()
