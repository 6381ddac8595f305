"""A long-lived task, and where it may run."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple, Self

from ..common.pickling import PackedError
from .descriptors import TASK_DESCRIPTORS

#: The address of no worker. A task that is restricted to it waits until its group has placed it.
NOWHERE = "driftsync-unplaced"
#: An annotation for a short task: it may leave a worker that dies, but no idle one may steal it.
STAYS = "driftsync-stays"


@dataclass(frozen=True)
class Placement:
    """The workers that a task may use. The first two fields are as in Dask's ``submit``."""

    workers: tuple[str, ...] | None = None
    #: The task holds these for as long as it runs.
    resources: Mapping[str, float] = field(default_factory=dict)
    #: Addresses that it takes only if no other will do.
    avoid: Collection[str] = ()

    @classmethod
    def of(cls, workers: Any, resources: Mapping[str, float] | None, avoid: Any = ()) -> Self:
        """From a user's arguments, which may name one worker or several."""
        workers, resources = asked_for(workers, resources)
        return cls(None if workers is None else tuple(map(str, workers)), resources, listed(avoid))


class PrintedLine(NamedTuple):
    """A line that a task's own process has printed."""

    #: The task's name.
    who: str
    text: str
    #: Whether it went to stderr.
    is_error: bool


def asked_for(workers: Any, resources: Mapping[str, float] | None) -> tuple[Any, dict[str, float]]:
    """A user's workers as a list or None, and resources. As in Dask, annotations are defaults."""
    import dask

    annotated = {key: value for key, value in dask.get_annotations().items() if not callable(value)}
    workers = annotated.get("workers") if workers is None else workers
    return listed(workers), dict(annotated.get("resources", {}) if resources is None else resources)


def task_key(kind: str) -> str:
    """A key for a short task. Dask's dashboard groups tasks by the words that begin their keys."""
    return f"driftsync-{kind}-{uuid.uuid4().int:039}"


def listed(workers: Any) -> Any:
    if workers is None:
        return None
    return [workers] if isinstance(workers, str | Integral) else list(workers)


@dataclass(eq=False)
class Task:
    """One task of a `TaskGroup`, through all its incarnations."""

    group: str
    #: Such as "site" or "host".
    kind: str
    #: Tells it from others of its kind, if there can be any.
    number: int | None
    #: For messages, as in "site 3 was lost".
    name: str
    placement: Placement = Placement()
    #: The worker to start on: a name, an address or a host. A ``pinned`` task runs on no other.
    home: str | None = None
    pinned: bool = False
    #: Whether it can run again from the top once it has started.
    restartable: bool = False
    #: False for one that mostly waits, and so hardly counts towards a worker's load.
    busy: bool = True
    #: Whether it can leave its state with the group before it moves. See `Member.hand_over`.
    hands_over: bool = False
    #: Whether it may be moved to spread the load. A ``sticky`` one loses something by that, so it
    #: stays where it first started, unless the cluster is adaptive.
    movable: bool = False
    sticky: bool = True
    descriptors: int = TASK_DESCRIPTORS

    #: Its worker's address and id. They are None while it waits for one.
    worker: str | None = None
    worker_id: str | None = None
    incarnation: int = 1
    #: Whether this incarnation has checked in; and when it did, or else when the last was lost.
    started: bool = False
    since: float = 0.0
    #: The id of the worker on which its last incarnation was lost.
    left: str | None = None
    #: How many of its incarnations ended as planned, and whether the last one did.
    moves: int = 0
    has_moved: bool = False
    #: Why it is being moved, while it is.
    moving: str | None = None
    #: What became of its last worker, if that has left. See `Departure`.
    fate: str | None = None
    #: It was asked to end, so it isn't replaced.
    leaving: bool = False
    #: It can make no more progress, so its restarts aren't counted.
    finished: bool = False
    #: Why the group gave it up, and the exception if it raised one.
    loss: str | None = None
    error: PackedError | None = None

    @property
    def is_working(self) -> bool:
        """Whether it counts towards its worker's load."""
        return self.busy and not self.finished

    def may_move(self, is_adaptive: bool) -> bool:
        is_free = not self.sticky or self.incarnation > 1 or is_adaptive
        return self.movable and is_free and self.is_working and not self.leaving

    @property
    def key(self) -> str:
        """Its key in Dask."""
        number = "" if self.number is None else f"-{self.number}"
        return f"driftsync-{self.kind}-{self.group}{number}"

    @property
    def place(self) -> str:
        """For messages, as in "on the worker at …"."""
        return f"the worker at {self.worker}" if self.worker else "any worker"
