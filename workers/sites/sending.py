"""Putting the protocol's messages on a topic."""

from __future__ import annotations

from pickle import PickleBuffer

from ...cluster.member import over_link
from ...protocol import messages as m
from ...protocol import wire
from ...pubsub import Pub

#: A vector of more pieces than this is sent from where it lies. That starts a thread of pyzmq's
#: which lasts as long as the process, so it isn't done for less.
_COPIED_PIECES = 2


def send(pub: Pub, message: m.Order | m.Notice) -> None:
    """Publish what `wire.decode` reads. Each piece of a large vector is a frame of its own."""
    if isinstance(encoded := wire.encode(message), bytes):
        over_link(pub.put, encoded)
    else:
        head, pieces = encoded
        buffers = list(map(PickleBuffer, pieces))
        over_link(pub.put, (head, buffers), copy=len(pieces) <= _COPIED_PIECES)
