"""A learner as a Dask task."""

from __future__ import annotations

import pickle
from contextlib import ExitStack, suppress
from typing import Any

from distributed import secede

from ..learning.threads import single_threaded


def run_learner(brief: bytes) -> None:
    """The scheduler unpickles the task, and should need neither torch nor the user's modules."""
    secede()
    from .apex import ApexLearner
    from .central import CentralLearner
    from .impala import ImpalaLearner

    kinds: dict[str, Any] = {"ppo": CentralLearner, "impala": ImpalaLearner, "apex": ApexLearner}
    team, start, device = pickle.loads(brief)
    # The worker is closing, or has lost its scheduler. The client sees the learner go.
    with suppress(ConnectionError), single_threaded(), ExitStack() as stack:
        kinds[team.design.algo](team, start, device, stack).serve()
