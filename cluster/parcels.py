"""Large values on their way through the scheduler, which holds them on disk and not in memory.

A small `Stash` travels inside a call. A large one is sent ahead in pieces, and the call carries a
`Ticket` for it.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..common.stash import PIECE_BYTES, Stash, load_pieces

#: Calls a method of a group: `Member.ask` or `GroupClient.ask`.
Ask = Callable[..., Any]

#: A parcel that nobody has touched for this long was left by a process that has died.
_ABANDONED_SECONDS = 600.0


class Ticket(NamedTuple):
    key: str
    size: int


Parcel = Stash | Ticket


class ParcelOffice:
    """A group's side. A ticket holds on to its stash, so a reader is never cut off by a new one."""

    def __init__(self) -> None:
        self._stashes: dict[str, Stash] = {}
        self._touched: dict[str, float] = {}

    def write_piece(self, key: str, piece: bytes) -> bool:
        self._stashes.setdefault(key, Stash()).write(piece)
        self._touch(key)
        return True

    def read_piece(self, key: str, offset: int) -> bytes:
        self._touch(key)
        return self._stashes[key].piece(offset)

    def return_ticket(self, key: str) -> None:
        del self._stashes[key]

    def on_piece(self) -> None:
        """Someone has written or read a piece, and so is alive."""

    def _touch(self, key: str) -> None:
        self._touched.pop(key, None)
        self.on_piece()

    def drop_abandoned_parcels(self) -> None:
        now = time.monotonic()
        self._touched = {key: self._touched.get(key, now) for key in self._stashes}
        for key, touched in self._touched.items():
            if now - touched > _ABANDONED_SECONDS:
                del self._stashes[key]

    def accept(self, parcel: Parcel) -> Stash:
        """What was sent to the group."""
        return self._stashes.pop(parcel.key) if isinstance(parcel, Ticket) else parcel

    def hand_out(self, stash: Stash) -> Parcel:
        """What to put in an answer. It is for one reader."""
        if not stash.is_large:
            return stash
        self._stashes[key := uuid.uuid4().hex] = stash
        return Ticket(key, stash.size)


def send(stash: Stash, ask: Ask) -> Parcel:
    """What to put in a call to the group."""
    if not stash.is_large:
        return stash
    key = uuid.uuid4().hex
    for offset in range(0, stash.size, PIECE_BYTES):
        _answered(ask, "write_piece", key, stash.piece(offset))
    return Ticket(key, stash.size)


def receive(parcel: Parcel, ask: Ask) -> Stash:
    """The stash in a group's answer."""
    if isinstance(parcel, Stash):
        return parcel
    stash = Stash()
    while stash.size < parcel.size:
        stash.write(_answered(ask, "read_piece", parcel.key, stash.size))
    ask("return_ticket", parcel.key)
    return stash


def unpack(parcel: Parcel, ask: Ask) -> Any:
    """The value in a group's answer. It touches no disk here."""
    if isinstance(parcel, Stash):
        return parcel.load()
    value = load_pieces(partial(_answered, ask, "read_piece", parcel.key))
    ask("return_ticket", parcel.key)
    return value


def _answered(ask: Ask, *arguments: Any) -> Any:
    if (answer := ask(*arguments)) is None:
        raise ConnectionError("the scheduler has forgotten these tasks")
    return answer
