"""A thread that shows a site to be alive while its own is busy or has nothing to say."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ...cluster.member import LinkLost

_LONGEST_PAUSE = 5.0


class HeartbeatThread:
    """Calls ``send(seconds busy)`` whenever the site has been quiet for a while.

    It calls ``report`` as often, whether the site is quiet or not.
    """

    def __init__(
        self, timeout: float, send: Callable[[float], None], report: Callable[[], None]
    ) -> None:
        #: Set by the site: whether it has sent anything lately, and when its minibatch began.
        self.spoke = False
        self.busy_since: float | None = None
        self._pause = min(_LONGEST_PAUSE, timeout / 8)
        self._send, self._report = send, report
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="driftsync-heartbeat", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _beat(self) -> None:
        with suppress(LinkLost):  # the site's own thread meets it too
            while not self._closed.wait(self._pause):
                spoke, since, self.spoke = self.spoke, self.busy_since, False
                if not spoke:
                    self._send(0.0 if since is None else time.monotonic() - since)
                self._report()
