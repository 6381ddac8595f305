"""Sends the returns and lengths of a site's episodes to the client."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

#: The listeners of simulated runs, whose sites are in this process.
LOCAL: dict[str, Callable[[Any], None]] = {}


class Telemetry:
    def __init__(self, topic: str) -> None:
        self._pub = None
        if topic in LOCAL:
            self.put = LOCAL[topic]
        else:
            from ...pubsub import Pub

            self._pub = Pub(topic, lossy=True)
            self.put = self._pub.put

    def close(self) -> None:
        if self._pub:
            self._pub.close()
