"""A learner as a Dask task."""

from __future__ import annotations

import pickle
from contextlib import ExitStack
from typing import Any

from distributed import Status, get_worker, secede

from ..sites import single_threaded


def run_learner(brief: bytes) -> None:
    """The scheduler unpickles the task, and should need neither torch nor the user's modules."""
    secede()
    from .apex import ApexLearner
    from .central import CentralLearner
    from .impala import ImpalaLearner

    kinds: dict[str, Any] = {"ppo": CentralLearner, "impala": ImpalaLearner, "apex": ApexLearner}
    team, start, device = pickle.loads(brief)
    worker = get_worker()
    try:
        with single_threaded(), ExitStack() as stack:
            kinds[team.design.algo](team, start, device, stack).serve()
    except ConnectionError:
        # A worker that closes takes its links along, and the client sees the learner go.
        if worker.status in (Status.running, Status.paused):
            raise
