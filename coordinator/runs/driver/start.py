"""Putting a run's tasks on a cluster, and finding a run that is there."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any

import cloudpickle
from distributed import Client

from ....cluster.checks import check_cluster, check_scheduler
from ....cluster.connection import open_client
from ....common.pickling import pickled
from ....workers.sites.contact import ask
from ..base.plan import Launch, RunPlan
from ..base.report import RunStatus
from ..base.run import Run
from .record import task_key
from .registry import Registry
from .row_server import RowServer
from .run import ClusterRun, listen_to
from .submit import describe, submit_site
from .task import CoordinatorPlan, coordinate


def start_on_cluster(launch: Launch, client: Client | None) -> Run:
    plan, settings = _sealed(launch.plan), launch.settings
    with ExitStack() as stack:
        if client is None:
            client = _lasting(stack) if settings.detach else stack.enter_context(open_client())
        specs = launch.sites(len(check_cluster(client, settings.workers, settings.resources)))
        client.register_plugin(Registry())
        sub = stack.enter_context(listen_to(plan.id, client))
        server = RowServer(plan.id, client)
        stack.callback(server.close)
        if launch.feeder:
            stack.callback(launch.feeder.close)
        dumps = cloudpickle.dumps if settings.detach else server.dumps
        feeds = [pickled(spec.feed, f"the source of {spec}", dumps) for spec in specs]
        checkpointer = plan.checkpointer if settings.detach else None
        weights, start = plan.trainer.weights, launch.start
        restarts = start.totals.coordinator_restarts
        brief = CoordinatorPlan(plan.rules, weights, plan.publish_estimate, checkpointer, restarts)
        *site_workers, worker = ask(
            "open",
            plan.id,
            client,
            owner=client.id,
            detached=settings.detach,
            fed=launch.feeder is not None,
            plan=pickled(plan, "the learner"),
            brief=pickle.dumps(brief),
            snapshot=pickle.dumps(start),
            history=[pickle.dumps(summary) for summary in launch.history],
            workers=settings.worker_names,
            resources=dict(settings.resources or {}),
            timeout=float(settings.site_timeout),
            max_restarts=int(settings.max_restarts),
            leaving=sorted(start.commit.left),
            lost=[astuple(lost) for lost in start.lost_sites],
            sites=[describe(spec) for spec in specs],
        )
        with ExitStack() as on_failure:
            on_failure.callback(ask, "release", plan.id, client, holder=client.id)
            on_failure.callback(ask, "abort", plan.id, client)
            key = task_key(plan.id, None)
            futures = [client.submit(coordinate, plan.id, key=key, workers=[worker])]
            futures += [
                submit_site(client, plan.id, spec.site, feed, worker, settings.resources)
                for spec, feed, worker in zip(specs, feeds, site_workers, strict=True)
            ]
            if settings.detach:
                ask("keep", plan.id, client)
            on_failure.pop_all()
        stack.callback(_release, futures)
        return ClusterRun(plan, client, sub, launch.start, stack.pop_all(), launch)


def attach_run(run_id: str, client: Client | None = None) -> Run:
    """The run with this id: one that is running, or a detached one that has ended lately."""
    with ExitStack() as stack:
        client = _lasting(stack) if client is None else client
        _install(client)
        sub = stack.enter_context(listen_to(run_id, client))
        if not (found := ask("attach", run_id, client, holder=client.id)):
            known = ", ".join(status.id for status in list_runs(client)) or "none"
            raise LookupError(f"the cluster has no run {run_id!r}; it has {known}")
        plan, start = pickle.loads(found["plan"]), pickle.loads(found["snapshot"])
        return ClusterRun(plan, client, sub, start, stack.pop_all(), None)


def list_runs(client: Client | None = None) -> list[RunStatus]:
    """The cluster's running runs, and the detached ones that have ended lately."""
    with ExitStack() as stack:
        client = _lasting(stack) if client is None else client
        _install(client)
        return [RunStatus(**fields) for fields in ask("list", "", client)]


class _SealedFunction:
    """Unpickled when first called, so that a client can attach without the function's module."""

    def __init__(self, function: Callable[..., float]) -> None:
        self._pickled = pickled(function, "the safe function")

    @cached_property
    def _function(self) -> Any:
        return pickle.loads(self._pickled)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)


def _sealed(plan: RunPlan) -> RunPlan:
    if isinstance(function := plan.rules.safe_function, str):
        return plan
    rules = replace(plan.rules, safe_function=_SealedFunction(function))
    return replace(plan, rules=rules)


def _install(client: Client) -> None:
    check_scheduler(client)
    client.register_plugin(Registry())


def _lasting(stack: ExitStack) -> Client:
    """A client of a cluster that is there already, and so outlives this call."""
    return stack.enter_context(open_client(may_start=False))


def _release(futures: list[Any]) -> None:
    for future in futures:
        future.release()
