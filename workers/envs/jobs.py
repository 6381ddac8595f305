"""Jobs: loops over a host's environments that run there, with no message for each step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, Self

from gymnasium import Space

from .failures import Failure, raised

#: For messages, as in "failed in step".
DOING = {
    "reset": "in reset",
    "step_next": "in step",
    "step_same": "in step",
    "expert_action": "in its planner",
    "apply": "to give its action mask",
}


class JobContext(ABC):
    """A job's access to its environments, whether it runs on their host or in the caller."""

    #: What is kept between jobs: policies by their hash, and the state of an unroll.
    cache: dict[str, Any]
    #: A job emits about this often, in seconds. What it has emitted is safe from a crash.
    interval: float

    @abstractmethod
    def run(
        self, operation: str, indices: Sequence[int], arguments: Iterable[tuple[Any, ...]]
    ) -> list[Any]:
        """The result of an operation of `Slot` for each environment. Raises `JobFailed`."""

    @abstractmethod
    def spaces(self, index: int) -> tuple[Space, Space]:
        """An environment's observation space and action space."""

    @abstractmethod
    def emit(self, part: Any) -> None:
        """Hand over a part of the result. Raises `JobCancelled` if nobody wants the rest."""


class Job(Protocol):
    def run(self, context: JobContext) -> Any:
        """Returns the last part of the result."""


class JobCancelled(BaseException):
    """Unwinds a job that the client gave up. A policy's ``except Exception`` doesn't catch it."""


class JobFailed(Exception):
    """Ends a job, and carries the failures of its environments to the client."""

    def __init__(self, failures: list[Failure]) -> None:
        super().__init__(failures[0].summary)
        self.failures = failures

    @classmethod
    def of_all(cls, indices: Sequence[int], error: BaseException, doing: str) -> Self:
        """A failure of all these environments, for an error such as their policy's."""
        failure = raised(indices[0], error)._replace(doing=doing, among=tuple(indices))
        return cls([failure._replace(env=index) for index in indices])
