"""A session's event loop, and the ways in which other threads hand work to it."""

import asyncio
import selectors
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from ..common.signals import wait_interruptibly

#: A forked child shares its parent's epoll or kqueue, and would unregister the parent's sockets.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class SessionLoop:
    """An event loop on a thread of its own. Its methods are for any thread.

    A session can't use its owner's loop, which may be busy, or already stopped when the news of
    that has to reach a blocked `get`.
    """

    def __init__(self) -> None:
        self.asyncio_loop = asyncio.SelectorEventLoop(_Selector())
        self.error: str | None = None  # why it stops
        self.is_inherited = False  # through a fork, which leaves its thread behind
        self.connected = asyncio.Event()  # jobs wait for this
        self.stopping = asyncio.Event()  # no job starts after this
        self._jobs: set[Future[Any]] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, main: Coroutine[Any, Any, None], cleanup: Callable[[], None]) -> None:
        """Run `main` on a new thread, then `cleanup`, and then fail the jobs that are left."""
        self._thread = threading.Thread(
            target=self._run, args=(main, cleanup), name="driftsync-pubsub", daemon=True
        )
        self._thread.start()

    def soon(self, function: Callable[..., object], *arguments: Any) -> bool:
        """Call a function on the loop, unless that has closed."""
        if self.is_inherited:
            return False
        try:
            self.asyncio_loop.call_soon_threadsafe(function, *arguments)
        except RuntimeError:
            return False
        return True

    def submit(self, job: Callable[..., Awaitable[Any]], *arguments: Any) -> "Future[Any]":
        """Run a job on the loop once connected. It fails with ConnectionError if the loop stops.

        The future of `asyncio.run_coroutine_threadsafe` could then stay pending for ever.
        This takes no lock, so a finalizer may call it.
        """
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.add(future)
        future.add_done_callback(self._jobs.discard)

        async def run() -> None:
            await self.connected.wait()
            try:
                future.set_result(await job(*arguments))
            except Exception as error:
                future.set_exception(error)

        def start() -> None:
            if not self.stopping.is_set():
                task = self.asyncio_loop.create_task(run())
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        if not self.soon(start):
            self._abandon(future)
        return future

    def finish(self, closing: "Future[Any]") -> None:
        """Wait for a job that releases the session and, if that stopped it, for the thread."""
        if self.is_inherited:
            return
        if threading.current_thread() is self._thread:
            return  # the garbage collector, which runs on any thread, is closing an end
        with suppress(ConnectionError):
            closing.result()
        if self.stopping.is_set():
            self._thread.join()

    def _run(self, main: Coroutine[Any, Any, None], cleanup: Callable[[], None]) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.asyncio_loop) as runner:
                asyncio.set_event_loop(self.asyncio_loop)
                runner.run(main)
        finally:
            cleanup()
            for future in list(self._jobs):
                self._abandon(future)

    def _abandon(self, future: "Future[Any]") -> None:
        with suppress(InvalidStateError):
            future.set_exception(ConnectionError(self.error))


class Notifier:
    """A condition variable that both threads and coroutines on the loop can wait on."""

    def __init__(self, lock: "threading.Lock | None" = None) -> None:
        self._condition = threading.Condition(lock)
        self._event = asyncio.Event()

    def wait(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Block until the condition holds or the time is up."""
        with self._condition:
            wait_interruptibly(partial(self._condition.wait_for, condition), timeout)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """As `wait`, on the loop."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._event.wait()

    def notify(self) -> None:
        """Have all that wait check their conditions again. Call it on the loop."""
        with self._condition:
            self._condition.notify_all()
        self._event.set()
        self._event.clear()
