"""The standing Dask comm between a session and the directory, as both of them use it."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgpack


class Subscription(NamedTuple):
    """What a publisher needs to reach a Sub. The scheduler hands it out."""

    id: str
    session: str
    number: int  # tells it from the session's other Subs on a direct link
    topics: tuple[str, ...]
    lossy: bool
    route: str
    endpoint: str | None = None  # None if the Sub doesn't listen
    secret: bytes = b""
    server_key: bytes | None = None  # set if the link is encrypted


class Channel:
    """Carries `(operation, *arguments)` in order, in batches. Belongs to one event loop."""

    def __init__(self, comm: Any) -> None:
        comm.allow_offload = False  # there is nothing to serialize, so nothing for a thread to do
        self._comm = comm
        self._batch: list[tuple[Any, ...]] = []
        self._writer: asyncio.Task[None] | None = None

    def send(self, *message: Any) -> None:
        """Never blocks or raises: a lost comm shows as the end of `serve`."""
        self._batch.append(message)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())

    async def serve(self, handlers: Mapping[str, Callable[..., None]]) -> None:
        """Hand each message to the handler of its operation, until the comm closes."""
        try:
            while True:
                try:
                    batch = await self._comm.read()
                except OSError:
                    return
                for operation, *arguments in batch:
                    handlers[operation](*arguments)
        finally:
            self.close()

    def close(self) -> None:
        self._comm.abort()

    async def _write(self) -> None:
        try:
            while self._batch:
                batch, self._batch = self._batch, []
                with suppress(OSError):
                    await self._comm.write(batch)
        finally:
            self._writer = None


def pack(value: Any) -> bytes:
    """Pack a caller's value apart from its batch, so that a bad one fails that caller alone."""
    return msgpack.packb(value)


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, strict_map_key=False)
