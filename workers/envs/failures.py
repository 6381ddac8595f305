"""What a host says of an environment that failed, in a form that always travels."""

from __future__ import annotations

import traceback
from typing import NamedTuple

from ...common.pickling import PackedError

RAISED, CRASHED, HUNG = "raised", "crashed", "hung"


class Failure(NamedTuple):
    env: int
    kind: str
    summary: str
    traceback: str = ""
    #: The exception, if it can be pickled.
    pickled: bytes | None = None
    #: Within a job, what failed, as in "in step".
    doing: str = ""
    #: All the environments that it concerns, if it isn't this one's alone.
    among: tuple[int, ...] = ()


def raised(index: int, error: BaseException) -> Failure:
    summary = "".join(traceback.format_exception_only(error)).strip()
    return Failure(index, RAISED, *PackedError.of(error, summary=summary, frames=False))
