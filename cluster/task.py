"""A long-lived task, and where it may run."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple, Self

from ..common.pickling import PackedError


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
        names = None if workers is None else tuple(map(str, listed(workers)))
        return cls(names, dict(resources or {}), listed(avoid))


class PrintedLine(NamedTuple):
    """A line that a task's own process has printed."""

    #: The task's name.
    who: str
    text: str
    #: Whether it went to stderr.
    is_error: bool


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

    #: None while it waits for one.
    worker: str | None = None
    incarnation: int = 1
    #: Whether this incarnation has checked in; and when it did, or else when the last was lost.
    started: bool = False
    since: float = 0.0
    #: The worker on which its last incarnation was lost.
    left: str | None = None
    #: It was asked to end, so it isn't replaced.
    leaving: bool = False
    #: It can make no more progress, so its restarts aren't counted.
    finished: bool = False
    #: Why the group gave it up, and the exception if it raised one.
    loss: str | None = None
    error: PackedError | None = None

    @property
    def key(self) -> str:
        """Its key in Dask."""
        number = "" if self.number is None else f"-{self.number}"
        return f"driftsync-{self.kind}-{self.group}{number}"

    @property
    def place(self) -> str:
        """For messages, as in "on the worker at …"."""
        return f"the worker at {self.worker}" if self.worker else "any worker"
