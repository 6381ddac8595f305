"""What a learner, its actors and their client say to each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .agent import Design
from .rollouts import Outcome
from .settings import PolicySettings


@dataclass(frozen=True)
class Team:
    id: str
    design: Design
    settings: PolicySettings
    n_actors: int

    def topic(self, name: str | int) -> str:
        """ "learner", "weights", "news", or an actor's number."""
        return f"{self.id}/actor/{name}" if isinstance(name, int) else f"{self.id}/{name}"


class ActorId(NamedTuple):
    """An actor. One that replaces another has the same number and a higher incarnation."""

    actor: int
    incarnation: int


# From actors to the learner


class ActorReady(NamedTuple):
    sender: ActorId


class Holding(NamedTuple):
    """The actor has these weights."""

    sender: ActorId
    version: int


class Played(NamedTuple):
    """The actor has used one `Credit`."""

    sender: ActorId
    #: The learner's count of gradient steps when it published the weights that were played.
    version: int
    outcomes: list[Outcome]
    #: A `Rollout`, or for Ape-X a `Summary` of it and of the shard that it went into.
    experience: Any


class Sampled(NamedTuple):
    sender: ActorId
    sample: Any


# From the learner to actors


class Weights(NamedTuple):
    version: int
    state: np.ndarray


class Credit(NamedTuple):
    """Leave to play one rollout. Without it an actor waits, which bounds the learner's queue."""

    incarnation: int
    #: The run's steps so far.
    steps: int


class Wanted(NamedTuple):
    """A request for a batch from the actor's shard."""

    incarnation: int


class Priorities(NamedTuple):
    incarnation: int
    keys: np.ndarray
    errors: np.ndarray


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
    #: Of each rollout, how many gradient steps its weights were behind when it was taken in.
    lag_sum: int = 0
    lag_count: int = 0
    lag_most: int = 0
    site_steps: dict[int, int] = field(default_factory=dict)


class Saved(NamedTuple):
    """All that a learner needs to go on, but for a replay."""

    counts: Counts
    state: np.ndarray
    moments: np.ndarray | None = None


class News(NamedTuple):
    counts: Counts
    outcomes: list[Outcome]
    loss: float | None
    #: How far the weights had moved when last published, as a share of the safe zone's radius.
    drift: float | None
    #: After a `SAVE`, and at the end.
    saved: Saved | None
    ended: bool
