"""What the scheduler keeps about a run."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..base.report import HISTORY


def task_key(run_id: str, site: int | None) -> str:
    return f"driftsync-coordinator-{run_id}" if site is None else f"driftsync-site-{run_id}-{site}"


@dataclass(eq=False)
class Task:
    """The coordinator or a site, through all its incarnations."""

    run: Record
    #: None for the coordinator.
    site: int | None
    name: str
    #: The worker that it must run on, if any: a name, an address or a host.
    pin: str | None = None
    replayable: bool = True
    #: None while it waits for one.
    worker: str | None = None
    incarnation: int = 1
    #: Whether this incarnation has checked in; and when it did, or else when the last was lost.
    started: bool = False
    since: float = 0.0
    #: How far it has come (steps, or rounds), and how often it has been lost since it got there.
    progress: int = 0
    strikes: int = 0

    @property
    def key(self) -> str:
        return task_key(self.run.id, self.site)


@dataclass(eq=False)
class Record:
    """The bytes in it are pickles, which only clients and tasks open."""

    id: str
    owner: str
    detached: bool
    fed: bool
    plan: bytes
    brief: bytes
    snapshot: bytes
    history: deque[bytes]
    workers: list[str] | None
    resources: dict[str, float]
    timeout: float
    max_restarts: int
    #: The sites that were removed or given up.
    leaving: list[int]
    #: The fields of each `LostSite`.
    lost: deque[list[Any]]

    #: The tasks that are running, or are to run again.
    tasks: dict[int | None, Task] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    paths: set[str] = field(default_factory=set)
    #: Tickets by kind ("sync", "save", "stop"): those handed out, and those served.
    asked: Counter[str] = field(default_factory=Counter)
    served: dict[str, int] = field(default_factory=dict)
    #: What the latest "sync" waits for: each site's steps.
    steps: list[int] = field(default_factory=list)
    #: As of the last commit.
    figures: dict[str, float] = field(default_factory=dict)
    present: list[int] = field(default_factory=list)
    finished: list[int] = field(default_factory=list)
    #: The clients that listen, and will want the result.
    holders: Counter[str] = field(default_factory=Counter)
    #: Set once the run is ending: its error message and pickled cause, or two Nones.
    outcome: tuple[str | None, bytes | None] | None = None
    #: The outcome to come, while a failed run closes its last round.
    failure: tuple[str, bytes] | None = None
    #: The free worker that was last told to get ready for a lost site.
    standby: str | None = None
    submitted: bool = False
    ended: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        self.history, self.lost = deque(self.history, HISTORY), deque(self.lost, HISTORY)
        self.holders[self.owner] += 1

    def status(self) -> dict[str, Any]:
        state = "running" if self.outcome is None else "failed" if self.outcome[0] else "finished"
        fields = {"id": self.id, "state": state, "detached": self.detached}
        return {**fields, "sites": len(self.names), **self.figures}

    def orders(self) -> dict[str, Any]:
        """All that is asked of the coordinator. A new one can take it as well as the old."""
        sites = [task for task in self.tasks.values() if task.site is not None]
        return {
            "asked": dict(self.asked),
            "steps": self.steps,
            "names": list(self.names.items()),
            "incarnations": [(task.site, task.incarnation) for task in sites],
            "leaving": self.leaving,
            "lost": list(self.lost),
        }

    def notify(self) -> None:
        self.changed.set()
        self.changed.clear()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not (self.ended or condition()):
            await self.changed.wait()
