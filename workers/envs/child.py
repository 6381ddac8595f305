"""A `Slot` in a process of its own, so that a crash or a hang costs one environment.

`subprocess` starts it, since `multiprocessing` refuses to in a daemonic worker.
"""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from .failures import CRASHED, Failure, raised
from .slot import Slot

_START = f"""
import sys
sys.path[:] = sys.argv[2:]
from {__name__} import serve
serve(int(sys.argv[1]))
"""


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
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,  # it closes when the host dies
                pass_fds=[theirs.fileno()],
                env={**os.environ, **variables},
                start_new_session=True,  # so Ctrl-C doesn't reach it
            )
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
        status = self._process.returncode
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Failure(self.index, CRASHED, f"its process died ({how})")

    def kill(self) -> None:
        """End the process, and any that the environment started."""
        self.unanswered = 0
        if not self._connection.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            self._connection.close()


def serve(descriptor: int) -> None:
    """The child process: runs each operation that arrives on the socket, and sends its result."""
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_die_with_host, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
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


def _die_with_host(stdin: int) -> None:
    os.read(stdin, 1)  # nothing is written to it, so this returns when the host is gone
    os.killpg(0, signal.SIGKILL)
