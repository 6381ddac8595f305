"""What all the ends of one worker or client share: a thread, a comm and a ZeroMQ context.

A session starts with its owner's first end, and stops when the last one has closed and its
messages are delivered. It has a loop of its own because the owner's may be busy, or already
stopped when the news of that has to reach a blocked `get`.
"""

import asyncio
import atexit
import itertools
import logging
import secrets
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import cached_property
from typing import Any

from .channel import Channel
from .owner import Owner
from .publishing import Publishing
from .sockets import Sockets
from .subscribing import Subscribing

logger = logging.getLogger(__name__)

_OWNER_CHECK = 0.1  # Dask has no hook for a client that closes, so its status is polled
_GOODBYE = 2.0  # how long to wait for a scheduler that doesn't answer the last message

_lock = threading.Lock()  # guards the sessions, and the count of users of each
_sessions: dict[Owner, "Session"] = {}


class Session:
    """`acquire`, `soon`, `forward`, `submit` and `finish` are for any thread; the rest is not."""

    def __init__(self, owner: Owner) -> None:
        self.id = secrets.token_hex(8)
        self.name = owner.name
        self.error: str | None = None  # why it stops
        self.encrypted = False
        self.loop = asyncio.SelectorEventLoop()
        self.publishing = Publishing(self)
        self.subscribing = Subscribing(self)
        self.turn = asyncio.Lock()  # keeps in order the jobs of a thread that can't wait for them
        self._owner = owner
        self._users = 0
        self._channel: Channel | None = None
        self._connected = asyncio.Event()
        self._stopping = asyncio.Event()
        self._numbers = itertools.count()
        self._requests: dict[int, asyncio.Future[Any]] = {}
        self._jobs: set[Future[Any]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._run, name="driftsync-pubsub", daemon=True)
        self._thread.start()

    @classmethod
    def acquire(cls, owner: Owner) -> "Session":
        """The owner's session, kept open until a matching `release`."""
        if trouble := owner.trouble():
            raise ConnectionError(trouble)
        with _lock:
            if owner not in _sessions:
                _sessions[owner] = cls(owner)
            _sessions[owner]._users += 1
            return _sessions[owner]

    def soon(self, function: Callable[..., object], *arguments: Any) -> bool:
        """Call a function on the loop, unless that has closed."""
        try:
            self.loop.call_soon_threadsafe(function, *arguments)
        except RuntimeError:
            return False
        return True

    def forward(self, session: str, *message: Any) -> None:
        """Send a message to another session, through the scheduler."""
        self.soon(self.send, "forward", session, *message)

    def submit(self, job: Callable[..., Awaitable[Any]], *arguments: Any) -> "Future[Any]":
        """Run a job on the loop once connected. It fails with ConnectionError if the session stops.

        This takes no lock, so a finalizer may call it.
        """
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.add(future)
        future.add_done_callback(self._jobs.discard)

        async def run() -> None:
            await self._connected.wait()
            try:
                future.set_result(await job(*arguments))
            except Exception as error:
                future.set_exception(error)

        def start() -> None:
            if not self._stopping.is_set():
                task = self.loop.create_task(run())
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        if not self.soon(start):
            self._abandon(future)
        return future

    def finish(self, closing: "Future[Any]") -> None:
        """Wait for a job that releases the session and, if that stopped it, for its thread."""
        if threading.current_thread() is self._thread:
            return  # the garbage collector, which runs on any thread, is closing an end
        with suppress(ConnectionError):
            closing.result()
        if self._stopping.is_set():
            self._thread.join()

    @cached_property
    def sockets(self) -> Sockets:
        return Sockets(self._host, self.encrypted)

    def send(self, *message: Any) -> None:
        if self._channel:
            self._channel.send(*message)

    def request(self, operation: str, *arguments: Any) -> "asyncio.Future[Any]":
        number = next(self._numbers)
        reply = self._requests[number] = self.loop.create_future()
        self.send(operation, number, *arguments)
        return reply

    async def release(self) -> None:
        with _lock:
            self._users -= 1
        self.stop_if_idle()

    def stop_if_idle(self) -> None:
        with _lock:
            if self._users or not self.publishing.delivered:
                return
            self._retire("every Pub and Sub has closed")
        self._stopping.set()

    def _retire(self, reason: str) -> None:
        """Take no more users. Needs `_lock`."""
        if self.error is None:
            self.error = reason
            del _sessions[self._owner]

    def _stop(self, reason: str) -> None:
        with _lock:
            self._retire(reason)
        self._stopping.set()

    async def _deliver_and_stop(self, reason: str) -> None:
        with _lock:
            self._retire(reason)
        self.subscribing.close(reason)
        if self._channel:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GOODBYE), self.turn:
                    pass  # the puts that were waiting for their turn have reached their links
            await self.publishing.flush()
        self._stopping.set()

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
                asyncio.set_event_loop(self.loop)
                runner.run(self._main())
        finally:
            self.subscribing.close(str(self.error))
            for future in list(self._jobs):
                self._abandon(future)

    async def _main(self) -> None:
        serving = asyncio.create_task(self._serve())
        watching = asyncio.create_task(self._watch_owner())
        await self._stopping.wait()
        watching.cancel()
        self.subscribing.close(str(self.error))
        self.publishing.close()
        if self._channel:
            self.send("leave")
            await asyncio.wait([serving], timeout=_GOODBYE)
            self._channel = None
        if "sockets" in vars(self):
            self.sockets.close()

    async def _serve(self) -> None:
        try:
            comm = await self._owner.connect(self.id)
            self._channel = Channel(comm)
            self._host = self._owner.host(comm)
            self.encrypted = comm.peer_address.startswith(("tls://", "wss://"))
            self._connected.set()
            await self._channel.serve(
                {"reply": self._reply, **self.publishing.handlers, **self.subscribing.handlers}
            )
            self._stop(self._owner.trouble() or "the connection to the Dask scheduler was lost")
        except OSError as error:
            self._stop(str(error))
        except Exception as error:
            if not (trouble := self._owner.trouble()):
                logger.exception("Pub/Sub failed on %s", self.name)
            self._stop(trouble or f"Pub/Sub failed on {self.name}: {error!r}")

    async def _watch_owner(self) -> None:
        while not (trouble := self._owner.trouble()):
            await asyncio.sleep(_OWNER_CHECK)
        await self._deliver_and_stop(trouble)

    def _reply(self, number: int, result: Any) -> None:
        reply = self._requests.pop(number)
        if not reply.cancelled():
            reply.set_result(result)

    def _abandon(self, future: "Future[Any]") -> None:
        with suppress(InvalidStateError):
            future.set_exception(ConnectionError(self.error))


@atexit.register
def _deliver_before_exit() -> None:
    with _lock:
        sessions = list(_sessions.values())
    for session in sessions:
        session.finish(session.submit(session._deliver_and_stop, "Python is exiting"))
