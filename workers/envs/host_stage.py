"""The stage that a host gives its jobs."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gymnasium import Space

from .child import dumps_result
from .failures import Failure
from .jobs import DOING, Job, JobCancelled, JobFailed, Stage
from .slot import Description
from .slots import ProcessSlots, ThreadSlots
from .wire import Command, Reply

_INTERVAL_SECONDS = 0.5


class HostStage(Stage):
    def __init__(
        self,
        slots: ThreadSlots | ProcessSlots,
        descriptions: dict[int, Description],
        send: Callable[[Reply], object],
        cancelled: Callable[[int], bool],
    ) -> None:
        self.kept = {}
        self._slots = slots
        self._descriptions = descriptions
        self._send = send
        self._cancelled = cancelled
        self._policies: list[str] = []

    def keep(self, name: str, pickled: bytes, held: list[str]) -> None:
        """Hold a policy, and of the earlier ones only those in ``held``."""
        self.kept[name] = pickle.loads(pickled)
        for old in set(self._policies) - set(held):
            del self.kept[old]
        self._policies = held

    def work(self, command: Command, job: Job) -> None:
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
            last, failures = None, JobFailed.blaming(command.indices, error, "").failures
        blamed = {failure.env for failure in failures}
        others = [index for index in command.indices if index not in blamed]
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
