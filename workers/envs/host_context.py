"""Runs jobs on a host, and caches the policies that they use."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gymnasium import Space

from .child import dumps_result
from .failures import Failure
from .jobs import DOING, Job, JobCancelled, JobContext, JobFailed
from .slot import Description
from .slots import ProcessSlots, ThreadSlots
from .wire import Command, Reply

_INTERVAL_SECONDS = 0.5


class HostContext(JobContext):
    def __init__(
        self,
        slots: ThreadSlots | ProcessSlots,
        descriptions: dict[int, Description],
        send: Callable[[Reply], object],
        cancelled: Callable[[int], bool],
    ) -> None:
        self.cache = {}
        self._slots = slots
        self._descriptions = descriptions
        self._send = send
        self._cancelled = cancelled
        self._policies: list[str] = []

    def cache_policy(self, name: str, pickled: bytes, held: list[str]) -> None:
        """Cache a policy, and drop the earlier ones that aren't in ``held``."""
        self.cache[name] = pickle.loads(pickled)
        for old in set(self._policies) - set(held):
            del self.cache[old]
        self._policies = held

    def run_job(self, command: Command, job: Job) -> None:
        """Run a job, and reply with the last part of its result or with its failures."""
        self._command = command
        # The client takes each part as a sign of life.
        self.interval = min(_INTERVAL_SECONDS, (command.timeout or float("inf")) / 8)
        failures: list[Failure] = []
        try:
            last = job.run(self)
        except JobCancelled:
            return
        except JobFailed as failed:
            last, failures = None, failed.failures
        except KeyboardInterrupt:  # the caller's, if the host is inline
            raise
        except BaseException as error:  # a policy's SystemExit mustn't end the host
            last, failures = None, JobFailed.of_all(command.indices, error, "").failures
        failed_indices = {failure.env for failure in failures}
        others = [index for index in command.indices if index not in failed_indices]
        self._send(Reply(command.ticket, others, dumps_result(last), failures))

    def run(
        self, operation: str, indices: Sequence[int], arguments: Iterable[tuple[Any, ...]]
    ) -> list[Any]:
        _, results, failures = self._slots.run(operation, indices, arguments, self._command.timeout)
        if failures:
            raise JobFailed([failure._replace(doing=DOING[operation]) for failure in failures])
        return results

    def spaces(self, index: int) -> tuple[Space, Space]:
        return self._descriptions[index][:2]

    def emit(self, part: Any) -> None:
        if self._cancelled(self._command.ticket):
            raise JobCancelled
        self._send(Reply(self._command.ticket, (), dumps_result(part)))
