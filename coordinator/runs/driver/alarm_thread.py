"""Calling a user's ``on_alarm`` on a thread of its own, where it may be slow and use the run."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable
from typing import Any

from ....common.signals import wait_interruptibly
from ..base.live import Alarm
from ..base.watching import sound


class AlarmThread:
    def __init__(self, on_alarm: Callable[[Alarm], Any]) -> None:
        self._alarms: queue.SimpleQueue[Alarm | None] = queue.SimpleQueue()
        arguments = on_alarm, iter(self._alarms.get, None)
        self._thread = threading.Thread(None, sound, "driftsync-alarms", arguments, daemon=True)
        self._thread.start()

    def add(self, alarms: Iterable[Alarm]) -> None:
        for alarm in alarms:
            self._alarms.put(alarm)

    def close(self) -> None:
        self._alarms.put(None)

    def join(self, timeout: float | None) -> None:
        """Wait for the last alarm's call, unless it is the caller. It must be closed."""

        def has_ended(seconds: float) -> bool:
            self._thread.join(seconds)
            return not self._thread.is_alive()

        if threading.current_thread() is not self._thread:
            wait_interruptibly(has_ended, timeout)
