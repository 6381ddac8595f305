"""What all the Pubs and Subs of one worker or client share, and how long that lives.

A session starts with its owner's first Pub or Sub, and stops when the last one has closed and its
messages are delivered. Its parts are layered, and none knows of those above it:

    Session
    Publishing and its Links      Subscribing, its Inboxes and their Receiver
    Transport
    SessionLoop
"""

import asyncio
import atexit
import logging
import os
import threading
from contextlib import suppress

from .config import read_settings
from .loop import SessionLoop
from .owner import Owner
from .publishing import Publishing
from .subscribing import Subscribing
from .transport import Transport

logger = logging.getLogger(__name__)

_OWNER_CHECK = 0.1  # Dask has no hook for a client that closes, so its status is polled
_STOP_TIMEOUT = 2.0  # how long a session that stops waits for queued puts, and for the scheduler

_lock = threading.Lock()  # guards the sessions, and the count of users of each
_sessions: dict[Owner, "Session"] = {}


class Session:
    """An owner's connection, with a count of its users. Only `acquire` is for any thread."""

    def __init__(self, owner: Owner) -> None:
        self._scheduler_timeout = read_settings().scheduler_timeout
        self.loop = SessionLoop()
        self.transport = Transport(owner, self.loop)
        self.publishing = Publishing(self.transport, on_delivery=self._stop_if_idle)
        self.subscribing = Subscribing(self.transport)
        self.in_order = asyncio.Lock()  # orders the jobs of a thread that can't wait for them
        self._owner = owner
        self._users = 0
        self.loop.start(self._main(), cleanup=self._close_inboxes)

    @classmethod
    def acquire(cls, owner: Owner) -> "Session":
        """The owner's session, kept open until a matching `release`."""
        if problem := owner.problem():
            raise ConnectionError(problem)
        with _lock:
            if owner not in _sessions:
                _sessions[owner] = cls(owner)
            elif _sessions[owner].loop.is_inherited:
                raise ConnectionError(_sessions[owner].loop.error)
            _sessions[owner]._users += 1
            return _sessions[owner]

    async def release(self) -> None:
        with _lock:
            self._users -= 1
        self._stop_if_idle()

    async def _main(self) -> None:
        serving = asyncio.create_task(self._serve())
        watching = asyncio.gather(self._watch_owner(), self._watch_scheduler())
        await self.loop.stopping.wait()
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching
        self._close_inboxes()
        self.publishing.close()
        if self.transport.channel:
            self.transport.send("leave")
            await asyncio.wait([serving], timeout=_STOP_TIMEOUT)
        self.transport.close()

    async def _serve(self) -> None:
        name = self.transport.name
        try:
            await self.transport.serve(self.publishing.handlers | self.subscribing.handlers)
            self._stop(self._owner.problem() or "the connection to the Dask scheduler was lost")
        except OSError as error:
            self._stop(str(error))
        except Exception as error:
            if not (problem := self._owner.problem()):
                logger.exception("Pub/Sub failed on %s", name)
            self._stop(problem or f"Pub/Sub failed on {name}: {error!r}")

    async def _watch_owner(self) -> None:
        while not (problem := self._owner.problem()):
            await asyncio.sleep(_OWNER_CHECK)
        await self._deliver_and_stop(problem)

    async def _watch_scheduler(self) -> None:
        await self.transport.until_silent(seconds := self._scheduler_timeout)
        self._stop(
            f"the Dask scheduler hasn't answered for {seconds:g} s "
            "(see driftsync.pubsub.scheduler-timeout)"
        )

    def _stop_if_idle(self) -> None:
        with _lock:
            if self._users or not self.publishing.delivered:
                return
            self._retire("every Pub and Sub has closed")
        self.loop.stopping.set()

    def _stop(self, reason: str) -> None:
        with _lock:
            self._retire(reason)
        self.loop.stopping.set()

    async def _deliver_and_stop(self, reason: str) -> None:
        with _lock:
            self._retire(reason)
        self.subscribing.close(reason)
        if self.transport.channel:
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_TIMEOUT), self.in_order:
                    pass  # the puts that were queued on the lock have reached their links
            await self.publishing.flush()
        self.loop.stopping.set()

    def _retire(self, reason: str) -> None:
        """Take no more users. Needs `_lock`."""
        if self.loop.error is None:
            self.loop.error = reason
            del _sessions[self._owner]

    def _close_inboxes(self) -> None:
        self.subscribing.close(str(self.loop.error))
        self.subscribing.receiver.close()


def _disown_after_fork() -> None:
    """Keep a child off its parent's sockets. The sessions stay listed, so none is finalised."""
    global _lock
    _lock = threading.Lock()
    for session in _sessions.values():
        session.loop.is_inherited = True
        session.loop.error = (
            "Pub/Sub can't be used through a Dask client or worker that a fork has copied: "
            "make a new Client in the child"
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)


@atexit.register
def _deliver_before_exit() -> None:
    with _lock:
        sessions = list(_sessions.values())
    for session in sessions:
        session.loop.finish(session.loop.submit(session._deliver_and_stop, "Python is exiting"))
