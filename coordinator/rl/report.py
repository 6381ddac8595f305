"""What a policy's training says about itself."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..runs import LostSite


@dataclass(frozen=True)
class Metrics:
    """One moment of a run. Counts are from its start, and rates and means since the one before."""

    seconds: float
    steps: int
    updates: int
    episodes: int
    rounds: int
    bytes: int
    steps_per_second: float
    updates_per_second: float
    #: Of the latest 100 episodes played in training.
    episode_return: float | None
    episode_length: float | None
    loss: float | None
    #: How far the weights moved in the latest round, as a share of the safe zone's radius.
    drift: float | None
    #: The mean number of gradient steps that actors' weights were behind the learner's.
    policy_lag: float | None
    #: The mean return of an evaluation of the weights at ``steps``, if there was one.
    evaluation: float | None = None
    #: That is one of these two, or the higher if both were measured.
    greedy_evaluation: float | None = None
    sampled_evaluation: float | None = None
    #: How many of its episodes were cut off at ``eval_max_steps``.
    cut_off: int | None = None
    #: Means over recent gradient steps. Each algorithm has some of them.
    learning_rate: float | None = None
    approx_kl: float | None = None
    clip_fraction: float | None = None
    entropy: float | None = None
    explained_variance: float | None = None
    temperature: float | None = None


@dataclass(frozen=True)
class PolicyReport:
    """A whole run, earlier starts of a resumed one included."""

    algo: str
    #: The mean return of 20 fresh episodes of the best policy. None if the run was interrupted.
    score: float | None
    steps: int
    updates: int
    episodes: int
    sites: int
    #: Averagings of the sites' weights, or publications of the learner's.
    rounds: int
    subrounds: int
    #: All that the sites and the coordinator, or the actors and the learner, put on their links.
    bytes: int
    #: The part of that which published weights. None for sites, which send nothing else of size.
    weight_bytes: int | None
    seconds: float
    policy_lag: float | None
    max_policy_lag: int | None
    #: The run's steps at the evaluation that found the best policy.
    best_steps: int | None
    reached_target: bool
    interrupted: bool
    site_steps: dict[int, int] = field(repr=False)
    lost_sites: tuple[LostSite, ...] = ()
    history: tuple[Metrics, ...] = field(default=(), repr=False)
    #: The same with the likeliest actions and with drawn ones, where that was measured.
    greedy_score: float | None = None
    sampled_score: float | None = None
    #: What PPO's sites sent the client under ``eval_every``. It isn't part of ``bytes``.
    evaluation_bytes: int = 0

    def as_dict(self) -> dict[str, Any]:
        """The report as plain values, without its history."""
        plain = dataclasses.asdict(dataclasses.replace(self, history=()))
        del plain["history"]
        return plain

    @classmethod
    def _from_dict(cls, plain: Mapping[str, Any], history: tuple[Metrics, ...]) -> PolicyReport:
        rebuilt = {
            "site_steps": {int(site): steps for site, steps in plain["site_steps"].items()},
            "lost_sites": tuple(LostSite(**lost) for lost in plain["lost_sites"]),
        }
        return cls(**{**plain, **rebuilt}, history=history)
