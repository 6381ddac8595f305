"""Moving a group's tasks as planned: off a worker that is retired, or off a crowded one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from time import monotonic
from typing import Protocol

from .member import STOP
from .placement import Placer
from .task import Task
from .worker_pool import RETIRED

#: The longest that tasks get to save their work.
_SAVE_SECONDS = 60.0
#: How long an uneven load lasts before tasks are moved.
_UNEVEN_SECONDS = 2.0


class _Group(Protocol):
    """What is needed of a `TaskGroup`."""

    timeout: float
    tasks: dict[str, Task]
    placer: Placer

    def current(self, key: str, incarnation: int) -> Task | None: ...

    def lose(self, task: Task, cause: str, planned: bool = False) -> None: ...

    def publish(self, name: str, message: bytes = b"") -> None: ...

    async def save_work(self) -> None: ...

    async def until(self, condition: Callable[[], bool]) -> None: ...


class Handovers:
    """A group's planned moves. A task is moved once its work is saved, or the time has run out."""

    def __init__(self, group: _Group) -> None:
        self._group = group
        self._even_at = monotonic()
        self._spreading: asyncio.Task[None] | None = None

    async def vacate(self, worker_ids: Collection[str], seconds: float) -> None:
        """Move the tasks off workers that are about to be retired, within so many seconds."""
        tasks = [task for task in self._group.tasks.values() if task.worker_id in worker_ids]
        for task in tasks:
            task.fate = RETIRED
        await self._move({task: f"its worker {task.worker} {RETIRED}" for task in tasks}, seconds)

    def spread_load(self, is_adaptive: bool) -> None:
        """Start to move tasks from crowded workers, if the load has been uneven for a while."""
        tasks = self._group.tasks.values()
        is_calm = all(task.started and not task.moving for task in tasks)
        movable = [task for task in tasks if task.may_move(is_adaptive)] if is_calm else []
        if not (surplus := self._group.placer.surplus(movable)):
            self._even_at = monotonic()
        elif monotonic() - self._even_at > _UNEVEN_SECONDS:
            causes = dict.fromkeys(surplus, "another worker had less to do")
            self._spreading = asyncio.create_task(self._move(causes, _SAVE_SECONDS))

    async def _move(self, causes: Mapping[Task, str], seconds: float) -> None:
        group, incarnations = self._group, {task: task.incarnation for task in causes}

        def staying() -> list[Task]:
            return [task for task, n in incarnations.items() if group.current(task.key, n)]

        def have_returned() -> bool:
            """Those that end by themselves: after handing over, or since their work is done."""
            return not any(task.started and (task.hands_over or task.leaving) for task in staying())

        for task in staying():
            task.moving = causes[task]
            if task.started and task.hands_over:
                group.publish(STOP, task.key.encode())
        if any(task.started for task in staying()):
            with suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, group.timeout, _SAVE_SECONDS)):
                    await group.save_work()
                    await group.until(have_returned)
        for task in staying():
            if (task.restartable and not task.leaving) or not task.started:
                group.lose(task, causes[task], planned=True)
            elif not task.hands_over:  # it stays for as long as its worker does
                task.moving = None
