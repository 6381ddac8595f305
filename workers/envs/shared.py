"""Memory that a host shares with a client on the same Linux machine, for large observations.

It is an anonymous file, which the client opens through /proc. So nothing is left behind when
either dies, and a client that can't open it goes on with messages.
"""

from __future__ import annotations

import mmap
import os
import secrets

#: Below this many bytes a message is as fast.
WORTH_SHARING = 32 * 2**10

Offer = tuple[str, str]  # the file's path and its name


class Region:
    """The shared memory as the host writes it. Each reply overwrites the last."""

    def __init__(self, size: int) -> None:
        name = f"driftsync-{secrets.token_hex(16)}"
        self._descriptor = os.memfd_create(name)
        os.ftruncate(self._descriptor, size)
        self.memory = mmap.mmap(self._descriptor, size)
        self.offer: Offer = (f"/proc/{os.getpid()}/fd/{self._descriptor}", name)
        self.used = 0

    def claim(self, size: int) -> int | None:
        """The offset of ``size`` free bytes, if there is room."""
        start = -(-self.used // 64) * 64
        if start + size > len(self.memory):
            return None
        self.used = start + size
        return start

    def close(self) -> None:
        os.close(self._descriptor)


def create(size: int) -> Region | None:
    try:
        return Region(size)
    except (AttributeError, OSError):  # not Linux, or not allowed
        return None


def attach(offer: Offer) -> mmap.mmap | None:
    """Map a host's region for reading. None if the host is on another machine or another user's."""
    path, name = offer
    try:
        if name not in os.readlink(path):
            return None
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return None
