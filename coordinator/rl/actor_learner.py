"""Training with a learner task and its actors."""

from __future__ import annotations

import itertools
import logging
import secrets
import threading
import time
from contextlib import ExitStack, closing, suppress
from typing import Any

from distributed import Client

from ...cluster.checks import check_cluster
from ...cluster.client import GroupClient
from ...cluster.descriptors import PEER_DESCRIPTORS
from ...cluster.group import TaskGroup
from ...cluster.task import Placement, Task
from ...common.parameters import parameter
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
from ..sampling import Attempt, PickledPolicy, SamplingJobs
from .training import PolicyPlacement, PolicyTraining

logger = logging.getLogger("driftsync")

_RESUME = "a run with a directory can be resumed"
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
        super().__init__(start.counts, stack)
        assert settings.sites
        run_id = f"{settings.algo}-{secrets.token_hex(6)}"
        plan = self._plan = ActorLearnerPlan(run_id, design, settings, settings.sites)
        self._client = client
        self._device, self._timeout = placement.device, placement.site_timeout
        self._saved: SavedState | None = None
        self._silent_polls = 0
        self._learner_numbers = itertools.count()
        self._ended = self._stopping = self._stop_asked = False
        self._lost: list[LostSite] = []
        self._actors_error: BaseException | None = None
        self._incarnations = itertools.count()
        self._commands = stack.enter_context(Pub(plan.topic("learner"), client=client))
        self._reports = stack.enter_context(Sub(plan.topic("reports"), client=client))
        check_cluster(client, placement.learner_workers, placement.learner_resources)
        actors = check_cluster(client, placement.workers, placement.resources, plan.n_actors + 1)
        self._place = Placement.of(placement.learner_workers, placement.learner_resources, actors)
        self._peers = min(plan.n_actors, len(actors))
        self._group = stack.enter_context(closing(GroupClient.open(client, TaskGroup(run_id))))
        self._submit_learner(start)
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
                timeout=placement.site_timeout,
                on_failure="restart",
                max_restarts=placement.max_restarts,
            )
        )
        self._jobs = SamplingJobs(fleet)
        # Sent as a policy is, the plan has torch imported before the timeout applies. The first
        # actor does that while the learner does.
        self._pickled_plan = PickledPolicy.of(plan)
        self._jobs.prepare(range(settings.n_envs), self._pickled_plan)
        self._await_learner()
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
        # Polls are counted, and not seconds, since this thread may have been busy elsewhere.
        self._silent_polls = self._silent_polls + 1 if timeout else 0
        if self._ended:
            return False
        if learner.error:
            raise run_error("the learner", learner.error.unpack())
        if learner.loss and (state := self._group.state_left_by(learner)):
            self._move_learner(state)
        elif learner.loss:
            raise RunError(f"the learner was lost ({learner.loss}); {_RESUME}")
        elif self._silent_polls * _POLL_SECONDS > self._timeout:
            raise RunError(
                f"the learner on {learner.place} was silent for {self._timeout:g} s "
                f"(see {parameter('site_timeout')}); {_RESUME}"
            )
        return True

    def snapshot(self) -> SavedState:
        if not self._ended:
            self._saved = None
            self._commands.put(SAVE)
        while self._saved is None:
            self.interrupts.deliver()
            self.poll()
        return self._saved

    def stop(self) -> None:
        self._stop_asked = True
        self._commands.put(STOP)

    def lost_sites(self) -> tuple[LostSite, ...]:
        return tuple(self._lost)

    def _submit_learner(self, start: SavedState) -> None:
        arguments = pickled((self._plan, start, self._device), "the network")
        number = next(self._learner_numbers)
        task = Task(self._plan.id, "learner", number, "the learner", self._place, hands_over=True)
        task.descriptors = PEER_DESCRIPTORS * self._peers
        (self._learner,) = self._group.add([task], replacing=number > 0)
        self._group.submit(self._learner, run_learner, arguments)

    def _await_learner(self) -> None:
        deadline = time.monotonic() + _STARTUP_SECONDS
        ready = Pub(self._plan.topic(self._learner.key), client=self._client)
        with ready:
            learner = self._group.await_start(self._learner, ready, deadline, self.interrupts)
        if learner is None:
            raise RunError(
                f"the learner didn't start on {self._group.latest(self._learner).place} in "
                f"{_STARTUP_SECONDS:g} s: free that worker's threads and resources"
            )

    def _move_learner(self, handed_over: SavedState) -> None:
        self._group.dismiss(self._learner)
        self._submit_learner(handed_over)
        self._await_learner()
        self._silent_polls = 0
        self._end_actors_jobs()  # each starts again, and greets the new learner
        for command in [SAVE] * (self._saved is None) + [STOP] * self._stop_asked:
            self._commands.put(command)

    def _end_actors_jobs(self) -> None:
        with Pub(self._plan.topic("weights"), client=self._client, lossy=True) as pub:
            pub.put(STOP)

    def _on_report(self, report: LearnerReport) -> None:
        self.counts, self._ended = report.counts, report.ended
        self.outcomes += report.outcomes
        self.diagnostics.add(**report.diagnostics)
        if report.to_evaluate is not None:
            self.backlog.append(self.milestone(report.counts, report.to_evaluate))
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
            if (loss := attempt.loss) and not loss._is_planned:
                actor, cause = host_of(attempt.members), loss._reason.partition("; ")[0]
                self._lost.append(LostSite(actor, cause, False))
                logger.warning("actor %d was lost: %s", actor, cause)

        def heard(part: Any) -> None:
            if self._stopping:  # this actor started too late to receive STOP
                raise _ActorsStopped

        try:
            self._jobs.on_hosts(job_for, self._pickled_plan, done, heard)
        except _ActorsStopped:
            pass
        except BaseException as error:
            self._actors_error = error

    def _stop_actors(self) -> None:
        self._stopping = True
        with suppress(ConnectionError):
            self.stop()
            self._end_actors_jobs()
        self._thread.join(_DISMISSAL_SECONDS)
        with self._jobs.interrupting(_ActorsStopped()):
            self._thread.join()
