"""`Pub` and `Sub`, the two ends of a topic."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Self

from dask.utils import parse_timedelta

from ..common.signals import Interrupts, takes_signals
from . import wire
from .config import PubSubConfig, read_settings
from .link import Sender
from .owner import Owner
from .session import Session

_Timeout = float | str | timedelta | None
_Job = Callable[[], Awaitable[None]]


class _End:
    """The life of a Pub or a Sub: joining a session, closing, and being copied to a task."""

    def __init__(
        self, name: Any, worker: Any = None, client: Any = None, *, lossy: bool = False
    ) -> None:
        self.__setstate__((name, bool(lossy)))
        self._open(worker, client)

    def __getstate__(self) -> tuple[Any, bool]:
        return self.name, self._lossy

    def __setstate__(self, state: tuple[Any, bool]) -> None:
        self.name, self._lossy = state
        self._session: Session | None = None
        self._opening = threading.Lock()
        self._closed = False

    @property
    def worker(self) -> Any:
        """The worker that this end belongs to, or None."""
        return self._owner.worker if self._session else None

    @property
    def client(self) -> Any:
        """The client that this end belongs to, or None."""
        return self._owner.client if self._session else None

    def close(self) -> None:
        """Leave the topic. It is safe to call again, and from any thread."""
        closing = self._start_closing()
        if closing and self._session and not self._owner.on_loop():
            self._session.loop.finish(closing)

    def __enter__(self) -> Self:
        self._use()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        self._use()
        await asyncio.wrap_future(self._joined)
        return self

    async def __aexit__(self, *exception: object) -> None:
        if closing := self._start_closing():
            with suppress(ConnectionError):
                await asyncio.wrap_future(closing)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.name}>"

    def _jobs(self, session: Session, settings: PubSubConfig) -> tuple[_Job, _Job]:
        """How to join and how to leave. Neither may refer to the end, or it is never collected."""
        raise NotImplementedError

    def _use(self) -> Session:
        if self._closed:
            raise ConnectionError(f"{self!r} is closed")
        # A copy joins on first use, since Dask also unpickles a task's arguments on the scheduler.
        session = self._session or self._open(None, None)
        if session.loop.is_inherited:
            raise ConnectionError(session.loop.error)
        return session

    def _open(self, worker: Any, client: Any) -> Session:
        with self._opening:
            if self._session:
                return self._session
            settings = read_settings()
            self._owner = Owner.find(worker, client)
            session = Session.acquire(self._owner)
            try:
                join, leave = self._jobs(session, settings)
            except BaseException:
                session.loop.submit(session.release)
                raise
            on_loop = self._owner.on_loop()
            self._joined = session.loop.submit(
                partial(_in_order, session, join) if on_loop else join
            )
            self._leave = partial(_leave, session, self._joined, leave)
            self._finalizer = weakref.finalize(self, session.loop.submit, self._leave, True)
            self._finalizer.atexit = False
            if not on_loop:
                try:
                    self._joined.result()
                except BaseException:
                    self._finalizer()
                    raise
            self._session = session
            return session

    def _start_closing(self) -> "Future[None] | None":
        self._closed = True
        with self._opening:
            if self._session and self._finalizer.detach():
                return self._session.loop.submit(self._leave, self._owner.on_loop())
            return None


class Pub(_End):
    """Puts messages on a topic, for every `Sub` that it has at the time.

    Parameters
    ----------
    name : str
        The topic. A number, bytes or a tuple of such also names one.
    worker, client : optional
        Whose connection to use. By default the worker of the running task, else the current client.
    lossy : bool
        Never wait for a subscriber: one whose queue is full misses messages, and counts them.

    Examples
    --------
    >>> with Sub("scores") as sub, Pub("scores") as pub:  # doctest: +SKIP
    ...     pub.put({"loss": 0.25})
    ...     sub.get()
    {'loss': 0.25}
    """

    def __setstate__(self, state: tuple[Any, bool]) -> None:
        super().__setstate__(state)
        self._topic = _topic(self.name)
        self._sender = Sender(self._lossy)

    @property
    def bytes_sent(self) -> int:
        """What this Pub has put on its links, headers included, once per receiver."""
        return self._sender.bytes_sent

    @property
    def subscribers(self) -> dict[str, dict[str, Any]]:
        """One entry for each Sub. Its "route" is "direct", "relay", or None until chosen."""
        links = () if self._closed else self._use().publishing.links(self._topic)
        return {link.sub.id: {"route": link.route} for link in links}

    def put(self, msg: Any, *, copy: bool = True) -> Any:
        """Send any picklable object, as it is now. Blocks while a subscriber's queue is full.

        With `copy=False` large arrays are sent from where they lie, and must not change any more.
        On Dask's event loop this never blocks, and awaiting its result waits for room instead.
        """
        session = self._use_connected()
        frames = wire.encode(msg, copy)
        if self._owner.on_loop():
            job = session.loop.submit(_put, session, self._topic, frames, self._sender)
            return _PendingPut(job)
        if not self._joined.done():
            self._joined.result()
        if takes_signals():
            with Interrupts():  # half a message would spoil its connection for every link on it
                links = session.publishing.send(self._topic, frames, self._sender)
        else:
            links = session.publishing.send(self._topic, frames, self._sender)
        for link in links:
            link.wait_for_room(self._sender)
        if session.loop.error and not self._closed:
            raise ConnectionError(session.loop.error)
        return None

    def wait_for_subscribers(self, n: int = 1, timeout: _Timeout = None) -> Any:
        """Wait until the topic has n subscribers, or raise TimeoutError.

        On Dask's event loop, await the result.
        """
        session, seconds = self._use_connected(), _seconds(timeout)
        changed = session.publishing.links_changed

        def enough() -> bool:
            return len(session.publishing.links(self._topic)) >= n

        def over() -> bool:
            return enough() or self._closed or session.loop.error is not None

        def check() -> None:
            self._use_connected()
            if not enough():
                raise TimeoutError(
                    f"{self!r} has {len(self.subscribers)} of {n} subscribers after {seconds} s"
                )

        async def wait() -> None:
            await asyncio.wrap_future(session.loop.submit(changed.until, over, seconds))
            check()

        if self._owner.on_loop():
            return wait()
        changed.wait(over, seconds)
        return check()

    def _use_connected(self) -> Session:
        session = self._use()
        if session.loop.error:
            raise ConnectionError(session.loop.error)
        return session

    def _jobs(self, session: Session, settings: PubSubConfig) -> tuple[_Job, _Job]:
        topic, sender = self._topic, self._sender

        async def leave() -> None:
            sender.closed = True
            await session.publishing.remove(topic)

        return partial(session.publishing.add, topic, settings), leave


class Sub(_End):
    """Gets every message that is put on its topics from now on. One thread reads it at a time.

    Parameters
    ----------
    name : str or list of str
        The topic, or several.
    worker, client : optional
        As for `Pub`.
    lossy : bool
        When its queue is full, drop the oldest message instead of slowing the publisher.

    Examples
    --------
    >>> for message in Sub(["scores", "alerts"]):  # doctest: +SKIP
    ...     print(message)
    """

    def __setstate__(self, state: tuple[Any, bool]) -> None:
        super().__setstate__(state)
        names = self.name if isinstance(self.name, list) else [self.name]
        self._topics = tuple(dict.fromkeys(map(_topic, names)))
        self._interrupted: list[Any] = []  # a message that was taken just as Ctrl-C came
        if not self._topics:
            raise ValueError("a Sub needs at least one topic, got an empty list")

    @property
    def dropped(self) -> int:
        """How many messages it has missed, because it or a Pub is lossy."""
        return self._inbox.dropped if self._session else 0

    @property
    def bytes_received(self) -> int:
        """What this Sub has read from its links, headers included."""
        return self._inbox.bytes_received if self._session else 0

    def get(self, timeout: _Timeout = None) -> Any:
        """The next message. On Dask's event loop, await the result.

        Raises TimeoutError after `timeout` (seconds, "200ms" or a timedelta; 0 polls), and
        ConnectionError once the Sub, its worker or client, or the scheduler is closed.
        After a KeyboardInterrupt, the next call goes on with no message lost.
        """
        self._use()
        if self._owner.on_loop():
            return self._get_async(_seconds(timeout))
        if not (self._interrupted or takes_signals()):
            return wire.decode(self._inbox.get(_seconds(timeout)))
        taken, interrupts = [], Interrupts()
        try:
            with interrupts:
                if self._interrupted:
                    taken.append(self._interrupted.pop())
                else:
                    taken.append(wire.decode(self._inbox.get(_seconds(timeout), interrupts)))
        except BaseException:
            self._interrupted += taken
            raise
        return taken[0]  # Python runs no signal's handler between the last line and the caller

    next = get

    def wake(self) -> None:
        """Make the current blocking `get`, or else the next, time out if it finds no message."""
        with suppress(ConnectionError):
            self._use()
            self._inbox.wake()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return self.get()
        except ConnectionError:
            if self._closed:
                raise StopIteration from None
            raise

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self._get_async(None)
        except ConnectionError:
            if self._closed:
                raise StopAsyncIteration from None
            raise

    async def _get_async(self, seconds: float | None) -> Any:
        self._use()
        return wire.decode(await self._inbox.get_async(seconds))

    def _jobs(self, session: Session, settings: PubSubConfig) -> tuple[_Job, _Job]:
        inbox = session.subscribing.new_inbox(self._lossy)
        self._inbox, topics, reason = inbox, self._topics, f"{self!r} is closed"

        async def join() -> None:
            try:
                await session.subscribing.add(inbox, topics, settings)
            except Exception as error:
                session.subscribing.remove(inbox.id, str(error))  # for a `get` on the loop
                raise

        async def leave() -> None:
            session.subscribing.remove(inbox.id, reason)

        return join, leave


class _PendingPut:
    """A `put` on Dask's event loop. Unlike a coroutine, it goes on whether or not it is awaited."""

    def __init__(self, future: "Future[None]") -> None:
        self._future = future

    def __await__(self) -> Generator[Any, None, None]:
        return asyncio.wrap_future(self._future).__await__()


async def _in_order(session: Session, job: _Job) -> None:
    async with session.in_order:
        await job()


async def _put(session: Session, topic: str, frames: wire.Frames, sender: Sender) -> None:
    async with session.in_order:
        links = session.publishing.send(topic, frames, sender)
    for link in links:
        await link.until(partial(link.has_room, sender))


async def _leave(session: Session, joined: "Future[None]", leave: _Job, in_order: bool) -> None:
    try:
        if in_order or not joined.done():
            async with session.in_order:
                pass  # the jobs that the owner's loop submitted for this end have run
        await leave()
    finally:
        await session.release()


def _topic(name: Any) -> str:
    if isinstance(name, str):
        return str(name)
    if isinstance(name, tuple):
        return f"\0{tuple(map(_topic, name))}"
    if isinstance(name, int | float | bytes):
        return f"\0{name!r}"
    raise TypeError(f"a topic's name is a string, a number, bytes or a tuple of them, got {name!r}")


def _seconds(timeout: _Timeout) -> float | None:
    if timeout is None or type(timeout) in (int, float):
        return timeout  # type: ignore[return-value]
    return float(parse_timedelta(timeout))
