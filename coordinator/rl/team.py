"""A learner task and its actors: placing, starting and watching them."""

from __future__ import annotations

import itertools
import secrets
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from distributed import Client

from ...cluster.checks import check_cluster
from ...common.pickling import pickled
from ...pubsub import Pub, Sub
from ...workers.envs.recipes import Recipe
from ...workers.rl.actor import Act
from ...workers.rl.agent import Design
from ...workers.rl.learner_task import run_learner
from ...workers.rl.settings import PolicySettings
from ...workers.rl.team import SAVE, STOP, ActorId, News, Saved, Team
from ..envs import EnvFleet
from ..runs import LostSite, RunError, run_error
from ..sampling import Attempt, SamplingJobs
from .training import PolicyTraining, Roles

_POLL_SECONDS = 0.05
_STARTUP_SECONDS = 120.0
#: How long the scheduler gets to say why the learner has gone.
_VERDICT_SECONDS = 10.0
#: How long actors get to end by themselves. One may hang, or be waiting for a worker.
_DISMISSAL_SECONDS = 3.0


class _Dismissed(BaseException):
    pass


def learner_worker(client: Client, roles: Roles) -> str:
    """If there is a choice, one that no actor needs."""
    learners = check_cluster(client, roles.learner_workers, roles.learner_resources)
    actors = check_cluster(client, roles.workers, roles.resources)
    return max(learners, key=lambda address: (address not in actors, address))


class ActorLearnerTraining(PolicyTraining):
    """Actors are jobs on the hosts of a fleet, which a thread keeps going."""

    has_learner = True

    def __init__(
        self,
        design: Design,
        recipe: Recipe,
        settings: PolicySettings,
        start: Saved,
        client: Client,
        roles: Roles,
        stack: ExitStack,
    ) -> None:
        super().__init__(start.counts)
        assert settings.sites
        team = self._team = Team(f"team-{secrets.token_hex(6)}", design, settings, settings.sites)
        self._client = client
        self._saved: Saved | None = None
        self._ended = self._dismissed = False
        self._lost: list[LostSite] = []
        self._actors_error: BaseException | None = None
        self._incarnations = itertools.count()
        self._orders = stack.enter_context(Pub(team.topic("learner"), client=client))
        self._news = stack.enter_context(Sub(team.topic("news"), client=client))
        self._worker = learner_worker(client, roles)
        self._learner = client.submit(
            run_learner,
            pickled((team, start, roles.device), "the network"),
            key=f"driftsync-learner-{team.id}",
            workers=[self._worker],
            resources=roles.learner_resources or None,
            pure=False,
        )
        stack.callback(self._learner.release)
        source: Any = recipe
        self._fleet = stack.enter_context(
            EnvFleet(
                source,
                team.n_actors * settings.n_envs,
                client=client,
                n_hosts=team.n_actors,
                workers=roles.workers,
                resources=roles.resources,
                avoid=[self._worker],
                on_failure="restart",
                max_restarts=roles.max_restarts,
            )
        )
        self._await_learner()
        self._thread = threading.Thread(
            target=self._keep_acting, name="driftsync-actors", daemon=True
        )
        self._thread.start()
        stack.callback(self._dismiss)

    def poll(self) -> bool:
        if self._actors_error:
            raise self._actors_error
        timeout = _POLL_SECONDS
        while not self._ended:
            gone = not self._orders.subscribers  # asked first, since its last news come before
            try:
                self._take(self._news.get(timeout))
            except TimeoutError:
                if gone and timeout:
                    raise self._why_gone() from None
                return True
            timeout = 0
        return False

    def snapshot(self) -> Saved:
        if not self._ended:
            self._saved = None
            self._orders.put(SAVE)
        while self._saved is None:
            self.interrupts.deliver()
            self.poll()
        return self._saved

    def stop(self) -> None:
        self._orders.put(STOP)

    def lost_sites(self) -> tuple[LostSite, ...]:
        return tuple(self._lost)

    def _take(self, news: News) -> None:
        self.counts, self._ended = news.counts, news.ended
        self.outcomes += news.outcomes
        self.loss = self.loss if news.loss is None else news.loss
        self.drift = news.drift
        self._saved = news.saved or self._saved

    # The learner

    def _await_learner(self) -> None:
        deadline = time.monotonic() + _STARTUP_SECONDS
        while time.monotonic() < deadline:
            with suppress(TimeoutError):
                self._orders.wait_for_subscribers(1, 2 * _POLL_SECONDS)
                return
            if self._learner.status == "finished":  # it had nothing left to do
                return
            if self._learner.done() or self._worker not in self._client.nthreads():
                raise self._why_gone()
        raise RunError(
            f"the learner didn't start on the worker at {self._worker} in {_STARTUP_SECONDS:g} s: "
            "free that worker's threads and resources"
        )

    def _why_gone(self) -> RunError:
        """The future of a task whose worker has died stays pending."""
        deadline = time.monotonic() + _VERDICT_SECONDS
        while self._worker in self._client.nthreads() and time.monotonic() < deadline:
            with suppress(TimeoutError):
                if error := self._learner.exception(_POLL_SECONDS):
                    return run_error("the learner", error)
                break
        return RunError(
            f"the learner was lost with the worker at {self._worker}; "
            "a run with a directory can be resumed"
        )

    # The actors

    def _keep_acting(self) -> None:
        seats = self._fleet._dispatcher.seats

        def plan(members: range) -> Act | None:
            sender = ActorId(seats.index(members), next(self._incarnations))
            return None if self._dismissed else Act(self._team, sender, members, self.counts.steps)

        def done(attempt: Attempt) -> None:
            if not attempt.completed:
                self._lost.append(LostSite(seats.index(attempt.members), "its worker died", False))

        def heard(part: Any) -> None:
            if self._dismissed:  # it started too late to hear that
                raise _Dismissed

        try:
            SamplingJobs(self._fleet).on_hosts(plan, None, done, heard)
        except _Dismissed:
            pass
        except BaseException as error:
            self._actors_error = error

    def _dismiss(self) -> None:
        self._dismissed = True
        with (
            suppress(ConnectionError),
            Pub(self._team.topic("weights"), client=self._client, lossy=True) as pub,
        ):
            self.stop()
            pub.put(STOP)
        self._thread.join(_DISMISSAL_SECONDS)
        with self._fleet._dispatcher.interrupts.raising(_Dismissed()):
            self._thread.join()
