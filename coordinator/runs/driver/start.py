"""Putting a run's tasks on a cluster, and finding a run that is there."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from typing import Any

from distributed import Client

from ....cluster import parcels
from ....cluster.checks import check_cluster, check_scheduler
from ....cluster.client import GroupClient
from ....cluster.connection import open_client
from ....cluster.member import ask
from ....cluster.task import Placement
from ....common.pickling import TraceablePickler, pickled
from ....common.stash import Stash
from ....workers.sites.group_store import attach
from ..base.live import Alarm
from ..base.plan import Launch, RunPlan
from ..base.report import RunStatus
from ..base.run import Run
from ..base.watching import ON_ALARM
from .coordinator_task import COORDINATOR_TOPICS, CoordinatorPlan, coordinate
from .group import RunGroup
from .news import RunNews
from .row_server import RowServer
from .run import ClusterRun
from .tasks import coordinator_task, site_task, submit_site


def start_on_cluster(launch: Launch, client: Client | None) -> Run:
    plan, settings = _sealed(launch.plan), launch.settings
    placement = Placement.of(settings.workers, settings.resources)
    with ExitStack() as stack:
        launch.hold_folder(stack)
        if client is None:
            client = _lasting(stack) if settings.detach else stack.enter_context(open_client())
        count = len(check_cluster(client, settings.workers, settings.resources, launch.n_sites))
        specs = launch.sites(count)
        news = stack.enter_context(closing(RunNews(plan.id, client, plan.publish_estimate)))
        server = RowServer(plan.id, client)
        stack.callback(server.close)
        if launch.feeder:
            stack.callback(launch.feeder.close)
        dumps = TraceablePickler.dumps if settings.detach else server.dumps
        # Sites that ask for a worker are placed first, and the others then fill the gaps.
        specs = sorted(specs, key=lambda spec: spec.worker is None)
        feeds = [pickled(spec.feed, f"the source of {spec}", dumps) for spec in specs]
        what = "the loop's function" if plan.trainer.is_loop else "the learner"
        stashes = pickled(plan, what, Stash.of), Stash.of(replace(launch.start, attachments={}))
        group = GroupClient.open(client, _group_for(plan, launch, placement), listen=False)
        stack.callback(group.close)
        group.ask("set_start", *(parcels.send(stash, group.ask) for stash in stashes))
        if launch.start.attachments:
            attach(launch.start.attachments, group.ask)
        own = launch.in_own_process
        *sites, coordinator = group.add(
            [
                *(site_task(plan.id, spec, placement, own) for spec in specs),
                coordinator_task(plan.id, placement, len(specs) if own else min(len(specs), count)),
            ]
        )
        group.submit(coordinator, coordinate, topics=COORDINATOR_TOPICS)
        for site, feed in zip(sites, feeds, strict=True):
            submit_site(group, site, feed, own)
        if settings.detach:
            group.ask("detach")
        return ClusterRun(plan, group, news, *stashes, stack.pop_all(), launch, launch.on_alarm)


def attach_run(
    run_id: str, client: Client | None = None, *, on_alarm: Callable[[Alarm], Any] | None = None
) -> Run:
    """The run with this id: one that is running, or a detached one that has ended lately.

    ``on_alarm`` is called with its alarms from now on.
    """
    ON_ALARM.check("on_alarm", on_alarm)
    with ExitStack() as stack:
        client = _lasting(stack) if client is None else client
        check_scheduler(client)
        news = stack.enter_context(closing(RunNews(run_id, client, with_estimates=True)))
        group = GroupClient(client, run_id)
        runs = [status.id for status in list_runs(client)]
        if not (found := run_id in runs and group.ask("attach", client.id)):
            known = ", ".join(runs) or "none"
            raise LookupError(f"the cluster has no run {run_id!r}; it has {known}")
        stack.callback(group.close)
        plan, start = (parcels.receive(parcel, group.ask) for parcel in found)
        loaded: RunPlan = plan.load()
        if on_alarm and not loaded.monitoring.alarms:
            raise ValueError(f"on_alarm would never be called: run {run_id} has no alarms")
        return ClusterRun(loaded, group, news, plan, start, stack.pop_all(), None, on_alarm)


def list_runs(client: Client | None = None) -> list[RunStatus]:
    """The cluster's running runs, and the detached ones that have ended lately."""
    with ExitStack() as stack:
        client = _lasting(stack) if client is None else client
        check_scheduler(client)
        return list(ask(None, "ask_each", RunGroup, "status", client=client))


def _group_for(plan: RunPlan, launch: Launch, placement: Placement) -> RunGroup:
    settings, start = launch.settings, launch.start
    coordinator_plan = CoordinatorPlan(
        plan.rules,
        plan.trainer.weights,
        plan.publish_estimate,
        plan.checkpointer if settings.detach else None,
        start.totals.coordinator_restarts,
        plan.monitoring.scoring,
    )
    return RunGroup(
        plan.id,
        pickle.dumps(coordinator_plan),
        history=launch.history,
        lost=start.lost_sites,
        placement=placement,
        left=start.commit.left,
        fed=launch.feeder is not None,
        awaits_sites=plan.trainer.is_loop,
        folder=plan.checkpointer.folder if plan.checkpointer else None,
        timeout=settings.site_timeout,
        max_restarts=settings.max_restarts,
    )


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


def _lasting(stack: ExitStack) -> Client:
    """A client of a cluster that is there already, and so outlives this call."""
    return stack.enter_context(open_client(may_start=False, needs_workers=False))
