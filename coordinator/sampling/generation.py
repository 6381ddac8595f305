"""Numbered jobs, handed to whichever environment is free."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from ...workers.sampling.hooks import generate
from ..envs import Call, EnvCrashError
from .jobs import SamplingJobs


def results(
    crew: SamplingJobs, job: Any, numbers: Sequence[int], seed: int
) -> Iterator[tuple[int, Any]]:
    """A job counts as done only when its result has arrived, so each number comes exactly once."""
    crew.revive()
    fleet = crew.fleet
    dispatcher = fleet._dispatcher
    waiting = deque(numbers)
    # Taken from the hosts in turn, so that a few jobs spread over all of them.
    free = deque(sorted(range(len(fleet)), key=lambda i: _rank(dispatcher.seats, i)))
    if fleet._settings.timeout is not None:  # a job that queued on its host would seem late
        free = deque(members.start for members in dispatcher.seats)
    running: dict[int, tuple[int, Call]] = {}

    def hand_out() -> None:
        while waiting and free:
            crew.prepare([index := free.popleft()])
            crew.unrolled = {}  # the consumer may have begun one
            number = waiting.popleft()
            running[index] = number, Call(f"in job {number}")
            arguments = [(generate, (job, number, seed + number))]
            fleet._start(running[index][1], "apply", (index,), arguments)

    try:
        hand_out()
        while running:
            fleet._use().wait(lambda: any(call.settled() for _, call in running.values()))
            finished = []
            for index, (number, call) in list(running.items()):
                if call.settled():
                    del running[index]
                    free.append(index)
                    finished.append((index, number, call))
            yield from ((number, c.values[i]) for i, number, c in finished if not c.errors)
            for _, number, call in finished:
                try:
                    call.check()
                except EnvCrashError as error:
                    error.add_note(f"It was at job {number}.")
                    crew.check_restarted(error)
                    waiting.appendleft(number)
            hand_out()
    finally:
        for _, call in running.values():
            dispatcher.ledger.abandon(call)


def _rank(seats: Sequence[range], index: int) -> int:
    return next(index - members.start for members in seats if index in members)
