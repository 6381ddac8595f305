"""How the parties to a run on Dask reach each other, and the scheduler's registry of runs."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
from distributed import get_worker, secede
from tblib import pickling_support

from ...pubsub import Pub, Sub
from ...pubsub.scheduler import call

HANDLER = "driftsync_runs"

#: Each round's summary, for any listener.
RESULTS = "results"
#: What only the run's own clients follow: its progress, notices, and its end.
NEWS = "news"
#: An empty message from the registry: it has something new for the coordinator.
ORDERS = "orders"
#: Sites' requests for rows that the client holds.
ROWS = "rows"


class LinkLost(Exception):
    """A link of the run's own broke. Unlike an error in a user's code, that is worth a restart."""


def topic(run_id: str, name: str) -> str:
    return f"{run_id}/{name}"


def ask(operation: str, run_id: str, client: Any = None, **arguments: Any) -> Any:
    """Call a method of the registry, from a task or beside ``client``."""
    return call(HANDLER, client=client, operation=operation, run_id=run_id, **arguments)


def over_link(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except ConnectionError as error:
        raise LinkLost(str(error)) from error


@dataclass(frozen=True)
class Post:
    """The links of one incarnation of a site, or with no ``site``, of the coordinator."""

    run_id: str
    site: int | None
    incarnation: int
    sub: Sub
    #: Closes when the task ends.
    stack: ExitStack

    def get(self, timeout: float | None) -> bytes | None:
        """None if the time runs out, or the Sub is woken."""
        try:
            message: bytes = over_link(self.sub.get, timeout)
        except TimeoutError:
            return None
        return message

    def publisher(self, name: str, lossy: bool = False) -> Pub:
        pub: Pub = over_link(Pub, topic(self.run_id, name), lossy=lossy)
        self.stack.callback(pub.close)
        return pub

    def put(self, pub: Pub, message: Any) -> None:
        over_link(pub.put, message)

    def ask(self, operation: str, **arguments: Any) -> Any:
        return over_link(ask, operation, self.run_id, **arguments)

    def report(self, error: BaseException, answers: bool = True) -> None:
        """``answers`` says whether the task can still take part in a last round."""
        who = {"site": self.site, "incarnation": self.incarnation}
        if isinstance(error, LinkLost):
            self.ask("lost_link", **who, what=str(error))
        else:
            what = f"{type(error).__name__}: {error}"
            self.ask("fail", **who, what=what, cause=_pickled(error), answers=answers)


def take_post(
    run_id: str,
    site: int | None,
    topics: Iterable[str],
    work: Callable[[Post, dict[str, Any]], None],
) -> None:
    """The body of a run's task: check in with the registry, work, and report what goes wrong."""
    secede()
    # Without a way to the scheduler there is nobody to tell. The registry sees the task end.
    with suppress(LinkLost), ExitStack() as stack:
        # Listening comes first: a run that is still on at the check-in can then not end unheard.
        sub = over_link(Sub, [topic(run_id, name) for name in topics])
        with closing(sub):  # before the Pubs, or two tasks could each wait for the other to read
            place = get_worker().address
            if not (welcome := over_link(ask, "check_in", run_id, site=site, place=place)):
                return
            post = Post(run_id, site, welcome["incarnation"], sub, stack)
            try:
                work(post, welcome)
            except BaseException as error:
                post.report(error, answers=False)


def _pickled(error: BaseException) -> bytes:
    """The exception with its traceback, or that traceback as text if it can't be pickled."""
    try:
        pickling_support.install(error)
        return bytes(cloudpickle.dumps(error))
    except Exception:
        return bytes(cloudpickle.dumps(RuntimeError("".join(traceback.format_exception(error)))))
