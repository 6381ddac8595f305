"""Numbered jobs, handed to whichever environment is free."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from ...workers.sampling.hooks import generate
from ..envs import Call, EnvCrashError
from .jobs import SamplingJobs


def results(
    jobs: SamplingJobs, job: Any, numbers: Sequence[int], seed: int
) -> Iterator[tuple[int, Any]]:
    """Each job's number and result, as they finish.

    A job counts as done only when its result has arrived, so each number comes exactly once.
    """
    jobs.rebuild_lost()
    fleet = jobs.fleet
    dispatcher = fleet._dispatcher
    waiting = deque(numbers)
    # Taken from the hosts in turn, so that a few jobs spread over all of them.
    free = deque(i for turn in zip_longest(*dispatcher.shares) for i in turn if i is not None)
    if fleet._settings.timeout is not None:  # a job that queued on its host would seem late
        free = deque(members.start for members in dispatcher.shares)
    running: dict[int, tuple[int, Call]] = {}

    def hand_out() -> None:
        while waiting and free:
            jobs.prepare([index := free.popleft()])
            jobs.unroll_builds = {}  # the consumer may have unrolled since the last result
            number = waiting.popleft()
            running[index] = number, Call(f"in job {number}")
            arguments = [(generate, (job, number, seed + number))]
            fleet._start(running[index][1], "apply", (index,), arguments)

    try:
        hand_out()
        while running:
            fleet._use().wait(lambda: any(call.settled() for _, call in running.values()))
            finished = [
                (i, number, call) for i, (number, call) in running.items() if call.settled()
            ]
            for index, _, _ in finished:
                del running[index]
                free.append(index)
            yield from ((number, c.values[i]) for i, number, c in finished if not c.errors)
            for _, number, call in finished:
                try:
                    call.check()
                except EnvCrashError as error:
                    error.add_note(f"It was at job {number}.")
                    jobs.check_restarted(error)
                    waiting.appendleft(number)
            hand_out()
    finally:
        for _, call in running.values():
            dispatcher.ledger.abandon(call)
