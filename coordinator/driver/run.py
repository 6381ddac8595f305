"""A run on a Dask cluster, as its client sees it."""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import cloudpickle
from distributed import Client

from ...pubsub import Sub
from ...workers.learning.contact import NEWS, RESULTS, ask, topic
from ...workers.learning.runner import SiteSpec
from ...workers.learning.site_task import run_site
from ..cluster import check_cluster, open_client
from ..learning.blueprint import Blueprint
from ..learning.errors import RunError, with_cause
from ..learning.journal import Snapshot
from ..learning.report import Progress, Report, RoundSummary
from ..learning.run import Run, Summaries
from ..learning.settings import Settings
from .registry import ENDED, Registry, task_key
from .row_server import RowServer
from .task import coordinate


class ClusterRun(Run):
    """It starts the tasks, and then only listens, on a thread that also cleans up at the end."""

    def __init__(
        self,
        blueprint: Blueprint,
        specs: Sequence[SiteSpec],
        start: Snapshot,
        settings: Settings,
        client: Client | None,
        began: float,
    ) -> None:
        super().__init__(blueprint)
        self._began = began
        self._progress = Progress()
        self._summaries = Summaries()
        self._last_round = start.commit.round
        self._changed = threading.Condition()
        self._last = start  # the latest snapshot that was fetched
        self._final: Report | None = None
        self._error: RunError | None = None
        self._ended = threading.Event()
        with ExitStack() as stack:
            self._client = client if client is not None else stack.enter_context(open_client())
            check_cluster(self._client, settings.workers, settings.resources)
            self._client.register_plugin(Registry())
            names = [topic(self.id, RESULTS), topic(self.id, NEWS)]
            self._sub = stack.enter_context(Sub(names, client=self._client, lossy=True))
            self._submit(specs, settings, stack)
            self._stack = stack.pop_all()
        self._listener = threading.Thread(target=self._listen, name="driftsync-run", daemon=True)
        self._listener.start()

    @property
    def progress(self) -> Progress:
        return self._progress

    @property
    def report(self) -> Report:
        return self._final or self._report_of(self._fetch(history=True))

    def rounds(self) -> Iterator[RoundSummary]:
        yield from self._summaries.follow(self._wait_for)
        self._wait(None)

    def sync(self) -> None:
        self._ask("request", kind="sync")
        if self._error:
            raise self._error

    def stop(self) -> None:
        self._ask("request", kind="stop")

    def close(self) -> None:
        self._ask("abort")
        self._listener.join()

    def _snapshot(self) -> Snapshot:
        self._fetch(history=False)
        return self._last

    def _wait(self, timeout: float | None) -> None:
        if not self._ended.wait(timeout):
            raise TimeoutError(f"run {self.id} didn't end within {timeout} seconds")
        self._listener.join()
        if self._error:
            raise self._error

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._ended.is_set() or condition())

    def _submit(self, specs: Sequence[SiteSpec], settings: Settings, stack: ExitStack) -> None:
        client, server = self._client, RowServer(self.id, self._client)
        stack.callback(server.close)
        pickled = [_dumps(server.dumps, spec, f"the source of {spec}") for spec in specs]
        workers = ask(
            "open",
            self.id,
            client,
            owner=client.id,
            blueprint=_dumps(cloudpickle.dumps, self._blueprint, "the learner or safe function"),
            snapshot=pickle.dumps(self._last),
            workers=settings.worker_names,
            resources=dict(settings.resources or {}),
            sites=[(spec.site, str(spec), spec.worker) for spec in specs],
        )
        futures: list[Any] = []
        stack.callback(_release, futures)
        stack.callback(self._forget)
        key = task_key(self.id, None)
        futures.append(client.submit(coordinate, self.id, key=key, workers=workers[-1:]))
        for spec, data, worker in zip(specs, pickled, workers, strict=False):
            options = {"workers": [worker], "resources": settings.resources}
            key = task_key(self.id, spec.site)
            futures.append(client.submit(run_site, self.id, spec.site, data, key=key, **options))

    def _forget(self) -> None:
        with suppress(ConnectionError):  # then the registry forgets by itself, or is gone
            ask("forget", self.id, self._client)

    def _listen(self) -> None:
        try:
            with self._stack:
                while (message := self._sub.get()) != ENDED:
                    self._take(message)
                self._conclude(ask("fetch", self.id, self._client, history=True))
        except Exception as error:
            self._error = self._error or with_cause(f"lost touch with the run: {error}", error)
        finally:
            with self._changed:
                self._final = self._final or self._report_of(None)
                self._ended.set()
                self._changed.notify_all()

    def _take(self, message: Progress | RoundSummary) -> None:
        if isinstance(message, Progress):
            self._progress = message
            return
        self._last_round = message.round
        self._summaries.add(message)
        with self._changed:
            self._changed.notify_all()

    def _conclude(self, record: dict[str, Any] | None) -> None:
        if record is None:
            raise ConnectionError("the scheduler has forgotten it")
        self._last = pickle.loads(record["snapshot"])
        self._final = report = self._report_of(record)
        self._progress = Progress(report.rows, report.rounds, report.bytes)
        for summary in report.history:  # the end can overtake the last summaries
            if summary.round > self._last_round:
                self._take(summary)
        message, cause = record["outcome"]
        if message:
            self._error = with_cause(message, _load_cause(cause))

    def _ask(self, operation: str, **arguments: Any) -> Any:
        """The registry's answer, or None once the run has ended."""
        with suppress(ConnectionError):  # the listener meets it too, and makes it the run's error
            return None if self._final else ask(operation, self.id, self._client, **arguments)
        self._ended.wait()

    def _fetch(self, history: bool) -> dict[str, Any] | None:
        self._ask("request", kind="save")
        record: dict[str, Any] | None = self._ask("fetch", history=history)
        if record is None or record["outcome"]:
            self._ended.wait()
            return None
        self._last = pickle.loads(record["snapshot"])
        return record

    def _report_of(self, record: dict[str, Any] | None) -> Report:
        if record is None and self._final:
            return self._final
        history = map(pickle.loads, record["history"]) if record else self._summaries.latest()
        path = "+".join(record["paths"] if record else ()) or self._blueprint.trainer.path
        return self._last.report(history, path, time.monotonic() - self._began)


def _dumps(dumps: Callable[[Any], bytes], value: Any, what: str) -> bytes:
    try:
        return dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(f"{what} can't be pickled, so it can't reach a worker: {error}") from error


def _load_cause(data: bytes | None) -> BaseException | None:
    if data is None:
        return None
    try:
        cause: BaseException = pickle.loads(data)
    except Exception as unpickling:  # its class may exist on the workers alone
        return unpickling
    return cause


def _release(futures: list[Any]) -> None:
    for future in futures:
        future.release()
