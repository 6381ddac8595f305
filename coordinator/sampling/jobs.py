"""Runs jobs on a fleet's hosts, and reruns what a lost host left undone."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from gymnasium import Space

from ...common.pickling import pickled
from ...workers.envs import wire
from ...workers.envs.jobs import DOING, Job, JobContext, JobFailed
from ...workers.sampling.hooks import reset_task
from ..envs import Call, EnvCrashError, EnvFleet, each_step, lost_error, raised_error

#: A host caches this many policies, so that two which take turns aren't sent each time.
_CACHED_POLICIES = 4
#: The key in a job's cache of a policy that stays in the caller.
CALLERS_POLICY = "policy"


class Attempt(NamedTuple):
    """One run of a job, and the parts that it emitted."""

    members: range
    parts: list[Any]
    #: What cut it short, if anything did.
    loss: EnvCrashError | None = None

    @property
    def completed(self) -> bool:
        return self.loss is None


class PickledPolicy(NamedTuple):
    """A pickled policy and its hash. Hosts cache policies by hash, so each is sent once."""

    digest: str
    pickled: bytes

    @classmethod
    def of(cls, policy: Any) -> PickledPolicy:
        data = pickled(policy, "the policy")
        return cls(hashlib.blake2b(data, digest_size=16).hexdigest(), data)


#: The job for these environments, or None if they have nothing left to do.
Plan = Callable[[range], Job | None]
OnAttempt = Callable[[Attempt], None]
OnPart = Callable[[Any], None]


class SamplingJobs:
    """Runs jobs on a fleet, and gives restarted environments their tasks and policy again."""

    def __init__(self, fleet: EnvFleet) -> None:
        self.fleet = fleet
        self.tasks: dict[int, Any] = {}
        #: Which build of each environment has been given its task.
        self._task_builds: dict[int, int] = {}
        #: Each environment's build number after its last unroll, to detect a restart since then.
        #: The keys are where the job ran, and its environments.
        self.unroll_builds: dict[tuple[str, range], list[int]] = {}
        self._callers_cache: dict[str, Any] = {}

    def host_of(self, members: range) -> int:
        """The number of the host that owns these environments. A replacement keeps it."""
        return self.fleet._dispatcher.shares.index(members)

    def interrupting(self, error: BaseException) -> AbstractContextManager[None]:
        """While another thread is in this context, a wait in `on_hosts` raises ``error``."""
        return self.fleet._dispatcher.interrupts.raising(error)

    def builds(self, members: Iterable[int]) -> list[int]:
        """Numbers that change whenever the environments are built anew."""
        builds = self.fleet._use().builds
        return [builds[index] for index in members]

    def set_tasks(self, tasks: dict[int, Any]) -> None:
        earlier, self.tasks = self.tasks, tasks
        self._task_builds.clear()
        try:
            self.rebuild_lost()
            self.prepare(list(tasks))
        except BaseException:
            # With no earlier tasks to go back to, those that were accepted stay.
            self.tasks = earlier or {index: tasks[index] for index in self._task_builds}
            self._task_builds.clear()
            raise

    def rebuild_lost(self) -> None:
        """Rebuild the environments that an earlier call lost."""
        if len(self.fleet.active) < len(self.fleet):
            raise ValueError("a sampler needs the whole fleet: call fleet.resume()")
        if lost := sorted(self.fleet._use().lost):
            self.fleet.rebuild(lost)

    def prepare(self, members: Sequence[int], policy: PickledPolicy | None = None) -> None:
        """Give the environments their tasks, and their host the policy, unless they have them."""
        while True:
            try:
                self._give_tasks(members)
                if policy:
                    self._give_policy(members, policy)
                return
            except EnvCrashError as error:
                self.check_restarted(error)

    def check_restarted(self, error: EnvCrashError) -> None:
        """Raise the error, unless all its environments have been restarted."""
        if not self.fleet._dispatcher.lost.keys().isdisjoint(error.indices):
            raise error

    def on_hosts(
        self, plan: Plan, policy: PickledPolicy | None, on_attempt: OnAttempt, on_part: OnPart
    ) -> None:
        """Run jobs on each host until ``plan`` has no more for it."""
        self.rebuild_lost()
        dispatcher = self.fleet._dispatcher
        idle = list(dispatcher.shares)
        running: dict[range, tuple[Call, list[Any]]] = {}
        try:
            while idle or running:
                while idle:
                    self.prepare(members := idle.pop(0), policy)
                    if job := plan(members):
                        arguments = [(job,)] * len(members)
                        call = Call("while sampling")
                        running[members] = call, []
                        self.fleet._start(call, "work", tuple(members), arguments)
                dispatcher.wait(
                    lambda: not running or any(c.parts or c.settled() for c, _ in running.values())
                )
                for members, (call, parts) in list(running.items()):
                    while call.parts:
                        parts.append(call.parts.pop(0))
                        on_part(parts[-1])
                    if call.settled():
                        del running[members]
                        on_attempt(Attempt(members, parts, self._loss(call)))
                        idle.append(members)
        finally:
            for call, _ in running.values():
                dispatcher.cancel(call)

    def in_caller(self, plan: Plan, policy: Any, on_attempt: OnAttempt, on_part: OnPart) -> None:
        """As `on_hosts`, but each job runs in this process, on all environments."""
        self.rebuild_lost()
        members = range(len(self.fleet))
        self._callers_cache[CALLERS_POLICY] = policy
        while True:
            self.prepare(members)
            if not (job := plan(members)):
                return
            context = _CallerContext(self.fleet, self._callers_cache, on_part)
            try:
                context.emit(job.run(context))
            except JobFailed as failed:
                cause = failed.__cause__
                raise raised_error(failed.failures[0], "", "", cause) from cause
            except EnvCrashError as error:
                self.check_restarted(error)
                on_attempt(Attempt(members, context.parts, error))
            else:
                on_attempt(Attempt(members, context.parts))

    def _loss(self, call: Call) -> EnvCrashError | None:
        """What cut the job short. Raises any error but the loss of a restarted host."""
        losses = {i: e for i, e in call.errors.items() if isinstance(e, EnvCrashError)}
        for index, error in losses.items():
            self.check_restarted(error)
            del call.errors[index]
        call.check()
        return next(iter(losses.values()), None)

    def _give_tasks(self, members: Sequence[int]) -> None:
        builds = dict(zip(members, self.builds(members), strict=True))
        stale = tuple(
            i for i in members if i in self.tasks and self._task_builds.get(i) != builds[i]
        )
        if stale:
            arguments = [(reset_task, (self.tasks[index],)) for index in stale]
            call = self.fleet._run(Call("in reset_task"), "apply", stale, arguments, strict=False)
            self._task_builds.update((index, builds[index]) for index in call.values)
            call.check()

    def _give_policy(self, members: Sequence[int], policy: PickledPolicy) -> None:
        link = self.fleet._dispatcher.link_of(members[0])
        if link is None or policy.digest not in link.policies:
            held = [*(link.policies[1 - _CACHED_POLICIES :] if link else ()), policy.digest]
            arguments = [(*policy, held)] * len(members)
            if link:  # the host drops the oldest even if this call is interrupted
                link.policies = held[:-1]
            self.fleet._run(Call("to load the policy"), "keep", tuple(members), arguments)
            if link:
                link.policies = held


class _CallerContext(JobContext):
    """The context of a job in this process, where each operation is a message to the hosts."""

    interval = 0.25

    def __init__(self, fleet: EnvFleet, cache: dict[str, Any], on_part: OnPart) -> None:
        self.cache = cache
        self.parts: list[Any] = []
        self._fleet, self._on_part = fleet, on_part
        self._builds = list(fleet._dispatcher.builds)

    def run(
        self, operation: str, indices: Sequence[int], arguments: Iterable[tuple[Any, ...]]
    ) -> list[Any]:
        fleet, chosen = self._fleet, tuple(indices)
        given = [own[0] for own in arguments] if operation in wire.STEPS else list(arguments)
        call = fleet._run(Call(DOING[operation]), operation, chosen, given)
        if (builds := fleet._dispatcher.builds) != self._builds:
            pairs = enumerate(zip(self._builds, builds, strict=True))
            raise lost_error([i for i, (was, now) in pairs if was != now], "it crashed")
        results = dict(each_step(call.rows)) if operation in wire.OBSERVING else call.values
        return [results[index] for index in chosen]

    def spaces(self, index: int) -> tuple[Space, Space]:
        return self._fleet._descriptions[index][:2]

    def emit(self, part: Any) -> None:
        if part is not None:
            self.parts.append(part)
            self._on_part(part)
