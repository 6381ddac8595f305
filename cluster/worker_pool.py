"""What the scheduler knows of its workers on behalf of every group: their code, and their fates.

A worker is known by its id, since a new process may take over an address.
"""

from __future__ import annotations

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, NamedTuple

import cloudpickle
from dask.utils import format_bytes
from distributed import rpc

from .versions import ProcessFacts, probe

DIED, RETIRED, SHUT_DOWN = "died", "was retired", "was shut down"
#: The statuses by which a worker announces its end.
_FAREWELLS = {"closing_gracefully": RETIRED, "closing": SHUT_DOWN}
#: A worker that takes longer to answer a probe is passed over until it does.
_ANSWER_SECONDS = 3.0
#: How long a deployment gets to close a worker whose tasks have left it.
_LINGER_SECONDS = 10.0
#: How long a worker that has gone is remembered, for what its nanny may yet say of it.
_REMEMBERED_SECONDS = 10.0


class Departure(NamedTuple):
    """A worker that has gone, or is going."""

    id: str
    address: str
    #: For messages, as in "its worker died".
    fate: str
    has_nanny: bool

    @property
    def is_planned(self) -> bool:
        return self.fate in _FAREWELLS.values()


class WorkerPool:
    """``on_checked`` is called when a worker has answered a probe."""

    def __init__(self, scheduler: Any, on_checked: Callable[[], None]) -> None:
        self.scheduler = scheduler
        self._on_checked = on_checked
        #: The latest worker at each address. Dask forgets one before it tells of its end.
        self._by_address: dict[str, Any] = dict(scheduler.workers)
        self._facts: dict[str, ProcessFacts] = {}
        self._probes: dict[str, tuple[asyncio.Task[None], float]] = {}  # and when each began
        self._fates: dict[str, str] = {}
        self._closing: set[str] = set()
        self._retiring: Counter[str] = Counter()

    def available(self) -> list[Any]:
        """The workers that aren't paused or on their way out."""
        leaving = self._retiring.keys() | self._closing
        return [one for one in self.scheduler.running if one.server_id not in leaving]

    @contextmanager
    def retiring(self, ids: Collection[str], lingering: Collection[str]) -> Iterator[None]:
        """Keep tasks off these workers meanwhile, and off the ``lingering`` ones for longer."""
        self._retiring.update([*ids, *lingering])
        try:
            yield
        finally:
            self._keep_running(ids)
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._keep_running, lingering)

    def _keep_running(self, ids: Collection[str]) -> None:
        self._retiring -= Counter(ids)

    # Code and limits

    def vouch_for(self, facts: Mapping[str, ProcessFacts]) -> None:
        """Take over what a client has found, by the workers' ids."""
        ids = {worker.server_id for worker in self.scheduler.workers.values()}
        self._facts |= {worker_id: facts[worker_id] for worker_id in ids & facts.keys()}

    def fault(self, worker: Any) -> str | None:
        if facts := self._facts.get(worker.server_id):
            return facts.fault(f"the worker at {worker.address}")
        _, asked_at = self._probes.get(worker.server_id, (None, math.inf))
        if monotonic() - asked_at > _ANSWER_SECONDS:
            return f"the worker at {worker.address} doesn't answer the scheduler at that address"
        return None

    def descriptor_limit(self, worker: Any) -> float:
        facts = self._facts.get(worker.server_id)
        return (facts and facts.descriptors) or math.inf

    def is_checked(self, worker: Any) -> bool:
        """Whether it has answered a probe. If not, it is asked: a task it can't load ends it."""
        worker_id = worker.server_id
        if worker_id not in self._facts and worker_id not in self._probes:
            self._probes[worker_id] = asyncio.create_task(self._probe(worker)), monotonic()
        return worker_id in self._facts

    async def _probe(self, worker: Any) -> None:
        """Ask until the worker has answered, or has gone."""
        args = self.scheduler.connection_args
        while self.scheduler.workers.get(worker.address) is worker:
            with suppress(OSError):
                # The scheduler's own connections would leave the answer serialised.
                async with rpc(worker.address, connection_args=args) as remote:
                    answer = await remote.run(function=cloudpickle.dumps(probe()))
                self.vouch_for({worker.server_id: ProcessFacts(*answer["result"])})
                self._on_checked()
                return
            await asyncio.sleep(_ANSWER_SECONDS)

    # Arrivals and departures

    def add(self, address: str) -> None:
        self._by_address[address] = self.scheduler.workers[address]

    def note_status(self, address: str, status: str) -> Departure | None:
        """The worker's departure, if that is what its new status announces."""
        worker = self._by_address[address]
        if status == "closing":
            self._closing.add(worker.server_id)
        # One whose retirement was called off closes all the same at the end of its lifetime, and
        # may then be told to run again.
        if status not in _FAREWELLS and worker.server_id not in self._closing:
            self._fates.pop(worker.server_id, None)  # a retirement may be called off
            return None
        self._fates.setdefault(worker.server_id, _FAREWELLS.get(status, SHUT_DOWN))
        return self.departure(address)

    def note_memory_kill(self, address: str) -> Departure | None:
        """Its nanny says so about when the scheduler sees it die: just before, or just after."""
        if (worker := self._by_address.get(address)) is None:
            return None
        limit = format_bytes(worker.memory_limit)
        self._fates[worker.server_id] = f"was killed by its nanny for its memory (limit {limit})"
        return self.departure(address)

    def remove(self, address: str) -> Departure:
        worker = self._by_address[address]
        asyncio.get_running_loop().call_later(_REMEMBERED_SECONDS, self._forget, worker)
        return self.departure(address)

    def departure(self, address: str) -> Departure:
        worker = self._by_address[address]
        fate = self._fates.get(worker.server_id, DIED)
        return Departure(worker.server_id, address, fate, bool(worker.nanny))

    def latest(self, departure: Departure) -> Departure:
        """The departure with what has since been learnt of it."""
        return departure._replace(fate=self._fates.get(departure.id, departure.fate))

    def _forget(self, worker: Any) -> None:
        if probing := self._probes.pop(worker.server_id, None):
            probing[0].cancel()
        self._closing.discard(worker.server_id)
        self._facts.pop(worker.server_id, None)
        self._fates.pop(worker.server_id, None)
        self._by_address = {k: one for k, one in self._by_address.items() if one is not worker}
