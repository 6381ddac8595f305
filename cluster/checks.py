"""Checks that a cluster answers and has this driftsync, and waits for workers that are to come."""

from __future__ import annotations

import logging
import math
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..common.parameters import parameter
from .demand import STRAGGLER_SECONDS, worker_patience
from .errors import ClusterError, root_cause, unreachable
from .placement import matching_workers, resolve_names
from .task import Placement, asked_for
from .versions import ProcessFacts, probe

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("driftsync")

_ANSWER_SECONDS = 10
#: How long an empty cluster is watched for signs of being adaptive. Gateway's looks every 3 s.
_WATCH_SECONDS = 3.5

#: For each client, the workers that have the right code, by their ids.
_verified: weakref.WeakKeyDictionary[Client, dict[str, ProcessFacts]] = weakref.WeakKeyDictionary()
#: For each client, the id of the scheduler that was found to have it.
_schedulers: weakref.WeakKeyDictionary[Client, str] = weakref.WeakKeyDictionary()


class _Survey(NamedTuple):
    """A cluster's workers."""

    scheduler: str
    #: The ids of the running ones that match, by their addresses.
    matching: dict[str, str]
    running: int
    paused: int
    is_adaptive: bool
    #: Since the workers were asked for, or since the last one joined.
    quiet_seconds: float

    def pause(self) -> None:
        """Wait for the next survey. Dask logs each, so they come ever more rarely."""
        time.sleep(min(max(0.05, self.quiet_seconds / 20), 2.0))


def check_cluster(
    client: Client,
    workers: Any = None,
    resources: Mapping[str, float] | None = None,
    wanted: int | None = None,
) -> list[str]:
    """The sorted addresses of the running workers that match, all with this driftsync.

    As in `Client.submit`, ``workers`` is one or several names, addresses or hosts, and
    ``resources`` is the least that a worker must offer. An adaptive cluster is first asked for the
    ``wanted`` number of workers, or for one.
    """
    faults = _worker_faults(client, *asked_for(workers, resources), wanted or 1)
    for address in sorted(faults):
        if fault := faults[address]:
            raise ClusterError(fault)
    return sorted(faults)


def check_some_worker(client: Client) -> int:
    """The number of workers. One with this driftsync will do, since ``workers=`` may pick it."""
    faults = _worker_faults(client, None, {}, 1)
    if all(faults.values()):
        raise ClusterError(str(faults[min(faults)]))
    return len(faults)


def check_scheduler(client: Client) -> None:
    """Raise `ClusterError` unless the scheduler answers and has this driftsync. Prepare it, too."""
    _survey(client, Placement(), wanted=0)


def has_lost_scheduler(client: Client) -> bool:
    """Whether the scheduler that was checked is gone. Dask's client may have found a new one."""

    def identity(dask_scheduler: Any) -> str | None:
        return dask_scheduler.id if dask_scheduler.status.name == "running" else None

    if client.status != "running":
        return True
    try:
        return bool(_ask(client, client.run_on_scheduler, identity) != _schedulers.get(client))
    except (OSError, RuntimeError):  # the second if the client closes meanwhile
        return True


def is_at_maximum(client: Client) -> bool:
    """Whether the cluster is known to be adaptive, and to have all the workers that it may."""
    return (maximum := _maximum(client)) is not None and len(client.nthreads()) >= maximum


def verified_workers(client: Client) -> dict[str, ProcessFacts]:
    """The workers that `check_cluster` has found to have this driftsync, by their ids."""
    return dict(_verified.get(client, {}))


def await_workers(client: Client, count: int, first: float, further: float = math.inf) -> None:
    """Ask for so many workers, and wait some seconds for the first and for each further one."""
    while (survey := _survey(client, Placement(), count)).running < count:
        if survey.quiet_seconds >= (further if survey.running else first):
            return
        survey.pause()


def await_returning_workers(client: Client, count: int) -> None:
    """Wait for up to so many workers of a cluster that is starting again."""
    await_workers(client, count, worker_patience(), STRAGGLER_SECONDS)


def _worker_faults(
    client: Client, workers: list[Any] | None, resources: dict, wanted: int
) -> dict[str, str | None]:
    """What is wrong with each matching worker, or None. There is at least one worker."""
    _free_this_thread()
    placement = Placement.of(workers, resources)
    while True:
        survey = _scaled_up(client, placement, wanted if workers is None else 1)
        if not survey.matching:
            raise _no_worker(client, survey, {"workers": workers, "resources": resources or None})
        try:
            return _faults(client, survey.matching)
        except OSError as error:
            if _survey(client, placement, 0).matching == survey.matching:  # none has just left
                raise ClusterError(
                    f"one of the workers {', '.join(survey.matching)} doesn't answer "
                    f"({root_cause(error)}): try again, or restart it"
                ) from error


def _free_this_thread() -> None:
    """A job that starts in a Dask task, as in a search, may need that task's thread itself."""
    from distributed import secede
    from distributed.threadpoolexecutor import thread_state

    if getattr(thread_state, "proceed", False):  # it is in a worker's pool, and hasn't left that
        with suppress(ValueError):  # it runs no task
            secede()


def _scaled_up(client: Client, placement: Placement, wanted: int) -> _Survey:
    """Survey the cluster, once it has the wanted workers or no more are to be expected."""
    maximum, said = _maximum(client), False
    enough = wanted if maximum is None else max(1, min(wanted, maximum))
    while (survey := _survey(client, placement, wanted)).running < enough:
        if maximum is None and not survey.is_adaptive:
            patience = 0.0 if survey.running else _WATCH_SECONDS
        else:
            patience = STRAGGLER_SECONDS if survey.running else worker_patience()
            if not said and survey.quiet_seconds < patience:
                said = True
                logger.warning(
                    "asked the adaptive cluster for %s, and waiting: it has %d so far",
                    "a worker" if enough == 1 else f"{enough} workers",
                    survey.running,
                )
        if survey.quiet_seconds >= patience:
            break
        survey.pause()
    return survey


def _maximum(client: Client) -> float | None:
    """The most workers that the client's cluster adapts to, if the client can see that."""
    adaptive = getattr(client.cluster, "_adaptive", None)
    return adaptive.maximum if adaptive and adaptive.state in ("starting", "running") else None


def _no_worker(client: Client, survey: _Survey, asked: dict[str, Any]) -> ClusterError:
    where = f"the Dask scheduler at {client.scheduler.address}"
    paused = f"; {survey.paused} paused, being short of memory" if survey.paused else ""
    if survey.running:
        terms = " and ".join(f"{k}={value!r}" for k, value in asked.items() if value is not None)
        return ClusterError(
            f"no running worker of {where} matches {terms} (it has {survey.running}{paused}): "
            "ask for others, or start one that does"
        )
    if survey.is_adaptive:
        return ClusterError(
            f"{where} got no worker in {survey.quiet_seconds:.0f} s{paused}: check the adaptive "
            "cluster's maximum and its queue, or raise distributed.scheduler.no-workers-timeout"
        )
    return ClusterError(
        f"{where} has no running workers{paused}: start some with `dask worker`, "
        f"or wait for them with {parameter('Client.wait_for_workers')}"
    )


def _faults(client: Client, matching: dict[str, str]) -> dict[str, str | None]:
    faults: dict[str, str | None] = dict.fromkeys(matching)
    verified = _verified.setdefault(client, {})
    if new := [address for address in matching if matching[address] not in verified]:
        answers = _ask(client, client.run, probe(), workers=new)
        for address in new:
            facts = ProcessFacts(*answers[address])
            faults[address] = facts.fault(f"the worker at {address}")
            if not faults[address]:
                verified[matching[address]] = facts
    return faults


def _survey(client: Client, placement: Placement, wanted: int) -> _Survey:
    """Check the scheduler, ask it for the wanted workers, and see which it has."""
    _check_client(client)
    address = client.scheduler.address
    look = partial(_ask, client, client.run_on_scheduler, _look, placement, client.id, wanted)
    try:
        if client in _schedulers:
            with suppress(ImportError):  # Dask's client has found a new one, which lacks driftsync
                if (survey := _Survey(*look())).scheduler == _schedulers[client]:
                    return survey
        facts = ProcessFacts(*_ask(client, client.run_on_scheduler, probe()))
        if fault := facts.fault(f"the Dask scheduler at {address}"):
            raise ClusterError(fault)
        survey = _Survey(*look())
        _schedulers[client] = survey.scheduler
        return survey
    except OSError as error:
        raise unreachable(address, error) from error


def _look(placement: Placement, client: str, wanted: int, dask_scheduler: Any) -> tuple[Any, ...]:
    """The fields of a `_Survey`. It runs on the scheduler."""
    from .supervisor import Supervisor

    supervisor = Supervisor.of(dask_scheduler)
    running, demand = supervisor.pool.available(), supervisor.demand
    names = resolve_names(dask_scheduler, placement.workers)
    matching = matching_workers(running, names, placement.resources)
    return (
        dask_scheduler.id,
        {worker.address: worker.server_id for worker in matching},
        len(running),
        sum(worker.status.name == "paused" for worker in dask_scheduler.workers.values()),
        demand.is_adaptive,
        demand.request(client, wanted, len(running)) if wanted else 0.0,
    )


def _check_client(client: Client) -> None:
    from distributed import Client

    if not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, got {type(client).__name__}")
    if client.asynchronous:
        raise ClusterError("the Dask client is asynchronous: pass one with asynchronous=False")
    if client.status != "running":
        raise ClusterError(
            f"the Dask client isn't connected to a scheduler (it is {client.status}): "
            "check that the scheduler is running, and make a new Client"
        )


def _ask(client: Client, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a method of the client, with a time limit."""

    async def call() -> Any:
        if client.scheduler is None:
            raise ConnectionError("the Dask client has closed")
        return await method(*args, **kwargs)

    return client.sync(call, callback_timeout=_ANSWER_SECONDS)
