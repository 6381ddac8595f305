"""`EnvFleet`: environments on a cluster, which are addressed by index and may differ."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gymnasium import Space
from gymnasium.error import ClosedEnvironmentError
from gymnasium.vector import AutoresetMode

from ...workers.envs.batches import Tree, one_each
from ...workers.envs.recipes import Source
from ...workers.envs.slot import Step
from . import snapshots, steps
from .calls import Call
from .dispatch import Dispatcher, EnvPlan
from .errors import EnvCrashError, name_envs
from .lifetime import Lifetime
from .pending import PendingSteps
from .plans import Arguments, env_plans, revised_plans
from .settings import FleetSettings, Variables
from .snapshots import Snapshot
from .steps import STEP_OPERATIONS, Autoreset, Steps, autoreset_mode
from .tiles import tile

if TYPE_CHECKING:
    from distributed import Client

#: One environment, several, or None for all that aren't paused.
Indices = int | Iterable[int] | None


class EnvFleet:
    """Gymnasium environments in the hosts of a Dask cluster, addressed by their indices.

    Most methods take ``indices``. For a list, or None for all that aren't paused, arguments and
    results have an entry for each. For one number, they are that environment's own. One thread
    uses a fleet at a time.

    Parameters
    ----------
    envs : id, dict or function, or a list of them
        A function that lacks exactly one argument is given the environment's index.
    n_envs : int
        How many to build of a single id, dict or function.
    env_kwargs : dict, or a list with one for each environment
    planner : function
        Makes an environment's expert from it: a function of the observation, with an optional
        ``reset()``.
    client, workers, resources
        As in Dask. Each host holds ``resources`` while it runs.
    avoid : addresses
        Workers that get a host only if no other can.
    n_hosts : int
        By default one for each worker.
    env_vars : dict, a list with one for each host, or a function of the host's number
    timeout, startup_timeout : float
        Seconds for one call, and for starting hosts and building environments.
    on_failure : "raise" or "restart"
        What a crash or a timeout leads to. Each environment restarts ``max_restarts`` times.
    isolation : "host" or "process"
    backend : "dask" or "inline"

    Examples
    --------
    >>> with EnvFleet("CartPole-v1", 3, backend="inline") as fleet:
    ...     observations, infos = fleet.reset(seed=0)
    ...     fleet.step([0, 1], [0, 2]).rewards
    array([1., 1.])
    """

    def __init__(
        self,
        envs: Source | Iterable[Source],
        n_envs: int | None = None,
        *,
        env_kwargs: Arguments = None,
        planner: Callable[..., Any] | None = None,
        client: Client | None = None,
        n_hosts: int | None = None,
        workers: Any = None,
        resources: Mapping[str, float] | None = None,
        avoid: Iterable[str] = (),
        env_vars: Variables | Sequence[Variables] | Callable[[int], Variables] | None = None,
        timeout: float | None = None,
        startup_timeout: float = FleetSettings.startup_timeout,
        on_failure: str = FleetSettings.on_failure,
        max_restarts: int = FleetSettings.max_restarts,
        isolation: str = FleetSettings.isolation,
        backend: str = FleetSettings.backend,
    ) -> None:
        avoid = [avoid] if isinstance(avoid, str) else list(avoid)
        self._settings = FleetSettings.picked_from(locals())
        self._plans = env_plans(envs, n_envs, env_kwargs, planner)
        self._open(client)
        self._all = self._active = tuple(range(len(self._plans)))

    @staticmethod
    def check_workers(
        env: Source, client: Client | None = None, *, workers: Any = None, resources: Any = None
    ) -> dict[str, str | None]:
        """For each worker's address, why it can't import the environment, or None if it can."""
        from .dask_hosts import import_faults

        return import_faults(env_plans(env, 1, None, None)[0].recipe, client, workers, resources)

    # State

    def __len__(self) -> int:
        return len(self._all)

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"on {len(self._dispatcher.shares)} hosts"
        return f"<EnvFleet: {len(self)} environments, {state}>"

    @property
    def observation_spaces(self) -> list[Space]:
        return [described.observation_space for described in self._descriptions]

    @property
    def action_spaces(self) -> list[Space]:
        return [described.action_space for described in self._descriptions]

    @property
    def active(self) -> tuple[int, ...]:
        """The indices of the environments that aren't paused."""
        return self._active

    @property
    def pending(self) -> tuple[int, ...]:
        """The indices of the environments whose step was sent and not yet received."""
        return tuple(sorted(self._pending.indices))

    @property
    def workers(self) -> list[str | None]:
        """The address of each environment's worker. It is None if inline, or if that is lost."""
        hosts = zip(self._use().shares, self._dispatcher.links, strict=True)
        return [link.worker if link else None for members, link in hosts for _ in members]

    @property
    def restarts(self) -> list[int]:
        """How often each environment has been restarted."""
        return [self._dispatcher.restarts[index] for index in self._all]

    # Stepping

    def reset(
        self, indices: Indices = None, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Any]:
        """Observations and infos. Environment i gets ``seed + i``; a list gives each its own."""
        chosen = self._unpaused(indices)
        arguments = [(own, options) for own in steps.seeds(seed, chosen)]
        result = self._steps("reset", "in reset", indices, chosen, arguments)
        return result[0], result[4]

    def step(
        self,
        actions: Any,
        indices: Indices = None,
        *,
        autoreset: Autoreset = AutoresetMode.NEXT_STEP,
    ) -> Any:
        """`Steps`. ``autoreset`` is a mode of Gymnasium's, True for SAME_STEP, or False."""
        chosen, operation = self._unpaused(indices), STEP_OPERATIONS[autoreset_mode(autoreset)]
        return self._steps(operation, "in step", indices, chosen, _rows(actions, indices, chosen))

    def observe(self, indices: Indices = None) -> Any:
        """The latest observations."""
        chosen = self._chosen(indices)
        return self._steps("observe", "to observe", indices, chosen, [()] * len(chosen))[0]

    def send(
        self,
        actions: Any,
        indices: Indices = None,
        *,
        autoreset: Autoreset = AutoresetMode.NEXT_STEP,
    ) -> None:
        """Start a `step`, for `receive` or `receive_ready` to collect."""
        chosen, operation = self._unpaused(indices), STEP_OPERATIONS[autoreset_mode(autoreset)]
        self._pending.check_idle(chosen)
        self._pending.send(operation, chosen, _rows(actions, indices, chosen))

    def receive(self, indices: Indices = None, *, timeout: float | None = None) -> Any:
        """The steps that were sent, by default all in `pending`. They stay after a TimeoutError."""
        chosen = self._chosen((self.pending or None) if indices is None else indices)
        return _shaped(self._pending.receive(chosen, timeout), indices)

    def receive_ready(self, n: int = 1, *, timeout: float | None = None) -> tuple[list[int], Steps]:
        """The indices and the steps of the ``n`` environments that are ready first."""
        self._use()
        indices, ready = self._pending.first_ready(n, timeout)
        return indices, steps.gathered(ready)

    def pause(self, indices: int | Iterable[int]) -> None:
        """Take environments out of the batch. They keep their state and their indices."""
        paused = set(self._chosen(indices))
        self._pending.check_idle(tuple(paused))
        self._active = tuple(index for index in self._active if index not in paused)

    def resume(self) -> None:
        """Put all environments back, in their old order."""
        self._active = self._all

    # Calls and attributes

    def call(self, name: str, /, *args: Any, indices: Indices = None, **kwargs: Any) -> Any:
        """Call a method of each environment or its wrappers. An attribute gives its value."""
        return self._values("call", f"in {name}", indices, name, args, kwargs)

    def call_each(self, calls: Mapping[int, str | Sequence[Any]]) -> dict[int, Any]:
        """For each index a name, ``(name, args)`` or ``(name, args, kwargs)``."""
        chosen = self._chosen(list(calls))
        arguments: list[tuple[Any, ...]] = []
        for call in calls.values():
            parts = [call] if isinstance(call, str) else list(call)
            if not 1 <= len(parts) <= 3 or not isinstance(parts[0], str):
                raise ValueError(f"a call is a name, or (name, args, kwargs), got {call!r}")
            arguments.append((*parts, *[(), {}][len(parts) - 1 :]))
        values = self._run(Call("in a call"), "call", chosen, arguments).values
        return {index: values[index] for index in chosen}

    def get_attr(self, name: str, indices: Indices = None) -> Any:
        return self._values("get_attr", f"to give {name}", indices, name)

    def set_attr(self, name: str, values: Any, indices: Indices = None) -> None:
        """A list or a tuple has a value for each environment. Anything else goes to all."""
        chosen = self._chosen(indices)
        if isinstance(indices, Integral) or not isinstance(values, list | tuple):
            values = [values] * len(chosen)
        arguments = [(name, value) for value in one_each(values, len(chosen), "a value")]
        self._run(Call(f"to set {name}"), "set_attr", chosen, arguments)

    def apply(self, function: Callable[..., Any], /, *args: Any, indices: Indices = None) -> Any:
        """``function(env, *args)`` for each environment, where it lives."""
        name = getattr(function, "__name__", "a function")
        return self._values("apply", f"in {name}", indices, function, args)

    def expert_actions(self, indices: Indices = None) -> Any:
        """What each environment's planner would do next."""
        return self._values("expert_action", "in its planner", indices)

    def render(self, indices: Indices = None, *, tiled: bool = False) -> Any:
        """The environments' frames, or with ``tiled`` one image of them all."""
        if not tiled:
            return self.call("render", indices=indices)
        chosen = self._chosen(indices)
        return tile(dict(zip(chosen, self.call("render", indices=chosen), strict=True)))

    def provenance(self) -> list[dict[str, str | None]]:
        """For each host and package of its environments: worker, package, version and commit."""
        found = self._values("provenance", "to name its package", self._all)
        records = {
            (host, found[index]["package"]): {"worker": worker, **found[index]}
            for host, members in enumerate(self._dispatcher.shares)
            for index, worker in zip(members, self.workers[members.start :], strict=False)
        }
        return list(records.values())

    def rebuild(
        self, indices: Indices = None, env: Source | None = None, *, env_kwargs: Arguments = None
    ) -> None:
        """Replace environments by new ones, from ``env`` or ``env_kwargs`` if they are given.

        One that can't be built leaves the old in its place. The new ones need a `reset`.
        """
        chosen = self._chosen(indices)
        self._pending.check_idle(chosen)
        plans = revised_plans([self._plans[index] for index in chosen], env, env_kwargs)
        call = Call("to build")
        try:
            self._dispatcher.build(call, chosen, plans, then_wait=True)
        finally:
            for index, plan in zip(chosen, plans, strict=True):
                if index in call.values:
                    self._plans[index], self._descriptions[index] = plan, call.values[index]

    # Snapshots and simulated steps

    def snapshot(self, indices: Indices = None) -> Snapshot:
        """The environments' states. One that fails is reported in the result, with a warning."""
        return _warn_of_errors(self._capture(indices), "saved")

    def save(self, folder: str | os.PathLike[str], indices: Indices = None) -> Snapshot:
        """As `snapshot`, and write each state to a folder of its own in ``folder``."""
        snapshot = self._capture(indices)
        snapshots.write(snapshot, Path(folder))
        return _warn_of_errors(snapshot, "saved")

    def restore(
        self, source: Snapshot | str | os.PathLike[str], indices: Indices = None
    ) -> Snapshot:
        """Put states back, from a snapshot or from a folder that `save` wrote and you trust."""
        if isinstance(source, Snapshot):
            chosen = self._chosen(list(source.succeeded) if indices is None else indices)
        else:
            chosen = self._chosen(indices)
            source = snapshots.read(Path(source), chosen)
        states = {index: source.states[index] for index in chosen if index in source.states}
        call = self._run(
            Call("to restore"), "restore", tuple(states), [(s,) for s in states.values()], False
        )
        absent = LookupError("the snapshot has no state for it")
        errors = {i: source.errors.get(i, absent) for i in chosen if i not in states}
        return _warn_of_errors(Snapshot(states, {**errors, **call.errors}), "restored")

    def can_simulate(self, indices: Indices = None) -> Any:
        return self._values("can_simulate", "in can_simulate", indices)

    def simulate(self, actions: Any, indices: Indices = None) -> Any:
        """As `step`, but the real state stays. Calls chain until a real step or a rewind."""
        chosen = self._chosen(indices)
        given = _rows(actions, indices, chosen)
        return self._steps("simulate", "to simulate", indices, chosen, given)

    def reset_simulation(self, indices: Indices = None) -> None:
        """Rewind the simulated steps."""
        self._values("reset_simulation", "in reset_simulation", indices)

    # Lifetime

    def reopen(self, client: Client | None = None) -> None:
        """Close the fleet if it is open, and build its environments afresh on ``client``."""
        self.close()
        self._open(client)

    def close(self, timeout: float | None = None) -> None:
        """Close the environments and end the hosts. A cluster that the fleet started ends too."""
        self.closed = True
        self._lifetime.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a fleet can't be pickled: use snapshot() for its environments' states")

    # Internals, which vector environments and samplers use too

    def _plan(self, n_hosts: int) -> list[EnvPlan]:
        return self._plans

    def _open(self, client: Client | None) -> None:
        self._lifetime = Lifetime(self._plan, self._settings, client)
        weakref.finalize(self, self._lifetime.close_soon).atexit = False
        self._dispatcher = self._lifetime.dispatcher
        self._descriptions = self._lifetime.descriptions
        self._pending = PendingSteps(self._dispatcher)
        self.closed = False

    def _use(self) -> Dispatcher:
        if self.closed:
            raise ClosedEnvironmentError("the fleet is closed")
        return self._dispatcher

    def _chosen(self, indices: Indices) -> tuple[int, ...]:
        self._use()
        if indices is None:
            return self._active
        given = list(indices) if isinstance(indices, Iterable) else [indices]
        for index in given:
            if type(index) is not int and (type(index) is bool or not isinstance(index, Integral)):
                raise TypeError(f"indices must be whole numbers, got {index!r}")
            if not 0 <= index < len(self._all):
                raise IndexError(f"there is no environment {index} in a fleet of {len(self)}")
        if len(set(given)) < len(given):
            raise ValueError(f"indices names an environment twice: {given}")
        return tuple(map(int, given))

    def _unpaused(self, indices: Indices) -> tuple[int, ...]:
        chosen = self._chosen(indices)
        if len(self._active) < len(self._all) and (paused := set(chosen) - set(self._active)):
            raise ValueError(f"{name_envs(paused)} can't step while paused: call resume()")
        return chosen

    def _start(self, call: Call, operation: str, chosen: tuple[int, ...], arguments: Tree) -> Call:
        self._pending.check_idle(chosen)
        return self._use().send(call, operation, chosen, arguments)

    def _run(
        self,
        call: Call,
        operation: str,
        chosen: tuple[int, ...],
        arguments: Tree,
        strict: bool = True,
    ) -> Call:
        """Start a call and wait for it. Unless ``strict``, only a lost environment raises."""
        with self._dispatcher.interrupts:
            self._dispatcher.finish(self._start(call, operation, chosen, arguments))
        if strict or any(isinstance(error, EnvCrashError) for error in call.errors.values()):
            call.check()
        return call

    def _values(self, operation: str, doing: str, indices: Indices, *arguments: Any) -> Any:
        """Run an operation with the same arguments on each environment, and return its values."""
        chosen = self._chosen(indices)
        values = self._run(Call(doing), operation, chosen, [arguments] * len(chosen)).values
        return values[chosen[0]] if isinstance(indices, Integral) else [values[i] for i in chosen]

    def _steps(
        self, operation: str, doing: str, indices: Indices, chosen: tuple[int, ...], arguments: Tree
    ) -> Any:
        """Run an operation that is answered with steps, such as "reset"."""
        found = dict(steps.each_step(self._run(Call(doing), operation, chosen, arguments).rows))
        return _shaped([found[index] for index in chosen], indices)

    def _capture(self, indices: Indices) -> Snapshot:
        chosen = self._chosen(indices)
        call = self._run(Call("to snapshot"), "snapshot", chosen, [()] * len(chosen), False)
        return Snapshot(dict(sorted(call.values.items())), dict(call.errors))


def _rows(actions: Any, indices: Indices, chosen: tuple[int, ...]) -> Tree:
    return steps.action_rows([actions] if isinstance(indices, Integral) else actions, len(chosen))


def _shaped(results: list[Step], indices: Indices) -> Any:
    return results[0] if isinstance(indices, Integral) else steps.gathered(results)


def _warn_of_errors(snapshot: Snapshot, verb: str) -> Snapshot:
    if snapshot.errors:
        first = snapshot.errors[min(snapshot.errors)]
        message = f"{name_envs(snapshot.errors)} couldn't be {verb}: {first}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return snapshot
