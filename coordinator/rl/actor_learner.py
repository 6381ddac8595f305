"""Training with a learner task and its actors."""

from __future__ import annotations

import itertools
import secrets
import threading
import time
from contextlib import ExitStack, closing, suppress
from typing import Any

from distributed import Client

from ...cluster.checks import check_cluster
from ...cluster.client import GroupClient
from ...cluster.group import TaskGroup
from ...cluster.task import Placement, Task
from ...common.pickling import pickled
from ...pubsub import Pub, Sub
from ...workers.envs.recipes import Recipe
from ...workers.rl.actor import ActorJob
from ...workers.rl.agent import Design
from ...workers.rl.learner_task import run_learner
from ...workers.rl.messages import SAVE, STOP, ActorId, ActorLearnerPlan, LearnerReport, SavedState
from ...workers.rl.settings import PolicySettings
from ..envs import EnvFleet
from ..runs import LostSite, RunError, run_error
from ..sampling import Attempt, SamplingJobs
from .training import PolicyPlacement, PolicyTraining

_POLL_SECONDS = 0.05
_STARTUP_SECONDS = 120.0
#: How long actors get to end by themselves. One may hang, or be waiting for a worker.
_DISMISSAL_SECONDS = 3.0


class _ActorsStopped(BaseException):
    pass


class ActorLearnerTraining(PolicyTraining):
    """A learner task, and actors that a thread keeps running as jobs on a fleet's hosts."""

    def __init__(
        self,
        design: Design,
        recipe: Recipe,
        settings: PolicySettings,
        start: SavedState,
        client: Client,
        placement: PolicyPlacement,
        stack: ExitStack,
    ) -> None:
        super().__init__(start.counts)
        assert settings.sites
        run_id = f"{settings.algo}-{secrets.token_hex(6)}"
        plan = self._plan = ActorLearnerPlan(run_id, design, settings, settings.sites)
        self._client = client
        self._saved: SavedState | None = None
        self._ended = self._stopping = False
        self._lost: list[LostSite] = []
        self._actors_error: BaseException | None = None
        self._incarnations = itertools.count()
        self._commands = stack.enter_context(Pub(plan.topic("learner"), client=client))
        self._reports = stack.enter_context(Sub(plan.topic("reports"), client=client))
        arguments = pickled((plan, start, placement.device), "the network")
        check_cluster(client, placement.learner_workers, placement.learner_resources)
        actors = check_cluster(client, placement.workers, placement.resources)
        where = Placement.of(placement.learner_workers, placement.learner_resources, avoid=actors)
        self._group = stack.enter_context(closing(GroupClient.open(client, TaskGroup(run_id))))
        (self._learner,) = self._group.add([Task(run_id, "learner", None, "the learner", where)])
        self._group.submit(self._learner, run_learner, arguments)
        source: Any = recipe
        fleet = stack.enter_context(
            EnvFleet(
                source,
                plan.n_actors * settings.n_envs,
                client=client,
                n_hosts=plan.n_actors,
                workers=placement.workers,
                resources=placement.resources,
                avoid=str(self._learner.worker),
                on_failure="restart",
                max_restarts=placement.max_restarts,
            )
        )
        self._jobs = SamplingJobs(fleet)
        deadline = time.monotonic() + _STARTUP_SECONDS
        if not self._group.await_start(self._learner, self._commands, deadline, self.interrupts):
            raise RunError(
                f"the learner didn't start on {self._learner.place} in {_STARTUP_SECONDS:g} s: "
                "free that worker's threads and resources"
            )
        self._thread = threading.Thread(
            target=self._run_actors, name="driftsync-actors", daemon=True
        )
        self._thread.start()
        stack.callback(self._stop_actors)

    def poll(self) -> bool:
        if self._actors_error:
            raise self._actors_error
        # This is read first, since the learner's last report arrives before it returns.
        learner, timeout = self._group.latest(self._learner), _POLL_SECONDS
        with suppress(TimeoutError):
            while not self._ended:
                self._on_report(self._reports.get(timeout))
                timeout = 0
        if self._ended or not learner.loss:
            return not self._ended
        if learner.error:
            raise run_error("the learner", learner.error.unpack())
        raise RunError(
            f"the learner was lost with {learner.place}; a run with a directory can be resumed"
        )

    def snapshot(self) -> SavedState:
        if not self._ended:
            self._saved = None
            self._commands.put(SAVE)
        while self._saved is None:
            self.interrupts.deliver()
            self.poll()
        return self._saved

    def stop(self) -> None:
        self._commands.put(STOP)

    def lost_sites(self) -> tuple[LostSite, ...]:
        return tuple(self._lost)

    def _on_report(self, report: LearnerReport) -> None:
        self.counts, self._ended = report.counts, report.ended
        self.outcomes += report.outcomes
        self.loss = self.loss if report.loss is None else report.loss
        self.drift = report.drift
        self._saved = report.saved or self._saved

    def _run_actors(self) -> None:
        host_of = self._jobs.host_of

        def job_for(members: range) -> ActorJob | None:
            if self._stopping:
                return None
            actor = ActorId(host_of(members), next(self._incarnations))
            return ActorJob(self._plan, actor, members, self.counts.steps)

        def done(attempt: Attempt) -> None:
            if not attempt.completed:
                self._lost.append(LostSite(host_of(attempt.members), "its worker died", False))

        def heard(part: Any) -> None:
            if self._stopping:  # this actor started too late to receive STOP
                raise _ActorsStopped

        try:
            self._jobs.on_hosts(job_for, None, done, heard)
        except _ActorsStopped:
            pass
        except BaseException as error:
            self._actors_error = error

    def _stop_actors(self) -> None:
        self._stopping = True
        with (
            suppress(ConnectionError),
            Pub(self._plan.topic("weights"), client=self._client, lossy=True) as pub,
        ):
            self.stop()
            pub.put(STOP)
        self._thread.join(_DISMISSAL_SECONDS)
        with self._jobs.interrupting(_ActorsStopped()):
            self._thread.join()
