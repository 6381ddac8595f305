"""The messages between a learner, its actors, sites and the client. An algorithm may add more."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .agent import Design
from .rollouts import Outcome
from .settings import PolicySettings


@dataclass(frozen=True)
class ActorLearnerPlan:
    """What the learner and every actor of a run are started with."""

    id: str
    design: Design
    settings: PolicySettings
    n_actors: int

    def topic(self, name: str | int) -> str:
        """The run's topic for "learner", "weights", "reports", a learner's key or an actor."""
        return f"{self.id}/actor/{name}" if isinstance(name, int) else f"{self.id}/{name}"


class ActorId(NamedTuple):
    """An actor. One that replaces another has the same number and a higher incarnation."""

    actor: int
    incarnation: int


# From actors to the learner


class ActorReady(NamedTuple):
    sender: ActorId


class WeightsLoaded(NamedTuple):
    sender: ActorId
    version: int


class RolloutDone(NamedTuple):
    """The actor has used one `Credit`."""

    sender: ActorId
    #: The learner's count of gradient steps when it published the weights that were played.
    version: int
    outcomes: list[Outcome]
    #: The `Rollout`, or what the algorithm's `Actor.experience` has made of it.
    experience: Any


# From the learner to actors


class Weights(NamedTuple):
    version: int
    state: np.ndarray


class Credit(NamedTuple):
    """Permission to play one rollout. An actor waits for it, which bounds the learner's queue."""

    incarnation: int
    #: The run's steps so far.
    steps: int


# Between the learner and the client

STOP, SAVE = "stop", "save"


@dataclass
class Counts:
    steps: int = 0
    updates: int = 0
    #: How often weights were published.
    rounds: int = 0
    bytes: int = 0
    weight_bytes: int = 0
    #: A rollout's lag is the gradient steps by which its weights were behind the learner's.
    lag_sum: int = 0
    lag_count: int = 0
    lag_most: int = 0
    site_steps: dict[int, int] = field(default_factory=dict)
    #: The sites' gradient steps that their run counts, and that the algorithm has left out.
    skipped: int = 0


class SavedState(NamedTuple):
    """What a run needs to resume: its counts, the agent's state, and a learner's Adam moments."""

    counts: Counts
    state: np.ndarray
    moments: np.ndarray | None = None
    #: What else the algorithm has learnt, such as its critics.
    extras: dict[str, np.ndarray] | None = None


class LearnerReport(NamedTuple):
    counts: Counts
    outcomes: list[Outcome]
    diagnostics: dict[str, float]
    #: How far the weights had moved when last published, as a share of the safe zone's radius.
    drift: float | None
    #: After a `SAVE`, and at the end.
    saved: SavedState | None
    ended: bool
    #: The agent's state, when ``eval_every`` asks for it.
    to_evaluate: np.ndarray | None


# From sites to the client


class SiteReport(NamedTuple):
    #: The site's rollouts, with the one that this is about.
    rollouts: int
    outcomes: list[Outcome]
    diagnostics: dict[str, float]
    #: The gradient steps that the algorithm has left out since the last report.
    skipped: int


class SiteWeights(NamedTuple):
    """A site's state after it has learnt from so many rollouts, when ``eval_every`` asks for it."""

    site: int
    rollouts: int
    state: np.ndarray
