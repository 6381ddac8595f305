"""A `Slot` in a process of its own, so that a crash or a hang costs one environment."""

from __future__ import annotations

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from ...common.children import die_with_parent, how_it_ended, kill_group, start_python
from .failures import CRASHED, Failure, raised
from .slot import Slot


class SlotProcess:
    """The host's handle on the process. Each `begin` is answered by one `finish`, in order."""

    def __init__(self, index: int, variables: Mapping[str, str]) -> None:
        if os.name != "posix":
            raise OSError('isolation="process" needs Linux or macOS')
        self.index = index
        #: How many answers are to come. It exceeds one after a wait that Ctrl-C cut short.
        self.unanswered = 0
        ours, theirs = socket.socketpair()
        with ours, theirs:
            end, environment = theirs.fileno(), {**os.environ, **variables}
            self._process = start_python(serve, end, pass_fds=[end], env=environment)
            self._connection = Connection(ours.detach())

    def fileno(self) -> int:
        return self._connection.fileno()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def begin(self, operation: str, arguments: tuple[Any, ...]) -> None:
        message = cloudpickle.dumps((self.index, operation, arguments))
        self.unanswered += 1
        with suppress(OSError):  # it has died, and `finish` says so
            self._connection.send_bytes(message)

    def finish(self) -> Any:
        """The result, or a `Failure`. It blocks unless the child has answered or died."""
        self.unanswered -= 1
        try:
            if self.running or self._connection.poll():
                return pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            pass
        except Exception as error:
            return raised(self.index, error)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)  # its connection closes a moment before it has a status
        self.kill()
        return Failure(self.index, CRASHED, f"its process died ({how_it_ended(self._process)})")

    def kill(self) -> None:
        """End the process, and any that the environment started."""
        self.unanswered = 0
        if not self._connection.closed:
            kill_group(self._process)
            self._connection.close()


def serve(descriptor: int) -> None:
    """The child process: runs each operation that arrives on the socket, and sends its result."""
    os.set_inheritable(descriptor, False)
    die_with_parent()
    connection, slot = Connection(descriptor), Slot()
    while True:
        try:
            message = connection.recv_bytes()
        except (EOFError, OSError):
            return
        index = -1
        try:
            index, operation, arguments = pickle.loads(message)
            answer = dumps_result(getattr(slot, operation)(*arguments))
        except BaseException as error:
            answer = pickle.dumps(raised(index, error))
        sys.stdout.flush()  # it ends by a kill, which would lose what the environment printed
        connection.send_bytes(answer)


def dumps_result(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise TypeError(f"its result can't be pickled: {error}") from error
