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
}


class Stage(ABC):
    """What a job can do. A job that runs in the caller has a stage too."""

    #: What outlasts a job: policies, and where an unroll stands.
    kept: dict[str, Any]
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
    def run(self, stage: Stage) -> Any:
        """Returns the last part of the result."""


class JobCancelled(BaseException):
    pass


class JobFailed(Exception):
    def __init__(self, failures: list[Failure]) -> None:
        super().__init__(failures[0].summary)
        self.failures = failures

    @classmethod
    def blaming(cls, indices: Sequence[int], error: BaseException, doing: str) -> Self:
        """An error that concerns all of these environments."""
        failure = raised(indices[0], error)._replace(doing=doing, among=tuple(indices))
        return cls([failure._replace(env=index) for index in indices])
