"""Sends each host its part of a call, matches the replies, and deals with lost environments."""

from __future__ import annotations

import itertools
import math
import pickle
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...cluster.errors import ClusterError
from ...cluster.restarts import RestartLimit
from ...common.pickling import pickled
from ...common.signals import Interrupts
from ...workers.envs import batches, shared, wire
from ...workers.envs.batches import Tree, Where
from ...workers.envs.failures import HUNG, RAISED, Failure
from ...workers.envs.slot import MovedState
from ...workers.envs.step_batch import unpack_steps
from .calls import Call, Ledger, Request
from .errors import EnvCrashError, lost_error, name_envs, raised_error
from .hosts import HostLink, Hosts
from .settings import FleetSettings

_POLL_SECONDS = 0.05
#: A host enforces the timeout of its child processes, and has this much longer to say so.
_GRACE_SECONDS = 5.0
_BUSY_CLOSE_SECONDS = 3.0
_MOVING = (wire.STEPS - {"simulate"}) | {"reset", "restore"}
_BUILDS = itertools.count(1)


class EnvPlan(NamedTuple):
    """What a host needs to build one environment."""

    recipe: bytes
    kwargs: dict[str, Any] | None
    planner: bytes | None


def even_shares(n: int, n_hosts: int) -> list[range]:
    """``n`` environments, divided among as many of the hosts as can have one."""
    count = min(n_hosts, n)
    return [range(n * i // count, n * (i + 1) // count) for i in range(count)]


class Dispatcher:
    def __init__(
        self,
        hosts: Hosts,
        plans: list[EnvPlan],
        settings: FleetSettings,
        interrupts: Interrupts,
    ) -> None:
        self.hosts = hosts
        self.plans = plans
        self.interrupts = interrupts
        self._limit = RestartLimit(settings.max_restarts)
        self.restarts = self._limit.counts
        #: For each environment, a number that changes whenever it is built.
        self.builds = [0] * len(plans)
        #: How many resets, steps and restores have been sent.
        self.moves = 0
        self._settings = settings
        self.ledger = Ledger()
        self._restarting = settings.on_failure == "restart"
        self._closing = False
        self._checked = 0.0
        self._gone: str | None = None
        n = len(plans)
        #: Each host's environments. They stay together when the host is replaced.
        self.shares = even_shares(n, settings.n_hosts or hosts.n_workers)
        count = len(self.shares)
        self.links: list[HostLink | None] = [None] * count
        self._host_of = [host for host, members in enumerate(self.shares) for _ in members]
        self._variables = settings.variables(count)
        self._group = lru_cache(maxsize=8)(self._grouped)
        self._everyone = self._grouped(tuple(range(n)))
        #: The environments that aren't built, and why.
        self.lost: dict[int, str] = dict.fromkeys(range(n), "it isn't built")
        #: What retired hosts have handed over, until it has been built elsewhere.
        self._moved: dict[int, MovedState] = {}

    # Sending

    def send(self, call: Call, operation: str, indices: tuple[int, ...], arguments: Tree) -> Call:
        """``arguments`` has a row for each index."""
        self.moves += operation in _MOVING
        if self.ledger.open:  # a signal's handler is calling, and the memory may hold an answer
            call.sharing = False
        groups = self._group(indices)
        parts = [batches.take(arguments, where) for _, where, _ in groups]
        packed = [_packed(part) for part in parts]  # before any goes, so that none does or all
        with self.interrupts:
            if self.lost and (lost := [index for index in indices if index in self.lost]):
                gone = [index for index in lost if index not in self._moved]
                if gone and operation not in ("reset", "restore"):
                    reason = self.lost[gone[0]]
                    raise lost_error(gone, reason if self._gone else f"{reason}; reset to rebuild")
                self.build(Call("to build"), lost, start=self._start_of, then_wait=True)
            # Loading a policy may import its framework.
            limit = (
                self._settings.startup_timeout if operation == "keep" else self._settings.timeout
            )
            for (host, _, members), part, data in zip(groups, parts, packed, strict=True):
                self._post(call, host, operation, members, part, data, limit)
        return call

    def step_all(self, operation: str, actions: np.ndarray) -> Call | None:
        """Send a step of all environments and take the replies, unless something is amiss.

        It keeps no ledger while all goes well, which saves a fifth of a cheap step. At the first
        delay or failure it enters what is unanswered there, for `finish` to deal with.
        """
        links: Any = self.links
        if self.lost or self.ledger.open or actions.dtype.kind not in "biuf" or None in links:
            return None
        self.moves += 1
        call, limit, waiting = Call("in step", sharing=True), self._settings.timeout, {}
        message = None
        try:
            for link, (_, where, members) in zip(links, self._everyone, strict=True):
                ticket = self.ledger.next_ticket()
                waiting[ticket] = link, members, (part := actions[where])
                fields = ticket, operation, members, wire.pack(part), False, link.sharing, limit
                link.put(wire.write(wire.Command(*fields)), True)
            while waiting and (message := self.hosts.receive(_POLL_SECONDS)):
                ticket, indices, payload, failures, offer = wire.read(message)
                if failures or offer or ticket not in waiting or payload[2] is None:
                    break
                if len(indices) < len(waiting[ticket][1]):
                    break
                link, message = waiting.pop(ticket)[0], None
                link.busy = False
                call.rows.append(unpack_steps(indices, payload, link.memory))
        except ConnectionError:
            pass  # the next wait finds the cluster gone, and says so
        for ticket, (link, members, part) in waiting.items():
            request = Request(call, link, operation, members, part, limit, self._deadline(limit))
            self.ledger.add(request, ticket)
        if message:
            self._take(message)
        return call

    def build(
        self,
        call: Call,
        indices: Sequence[int],
        plans: Sequence[EnvPlan] | None = None,
        *,
        start: Callable[[int], bool | MovedState] = lambda index: False,
        then_wait: bool = False,
    ) -> Call:
        """Build environments, and first their hosts if those are lost. See `Slot.build`."""
        if self._gone:
            raise lost_error(indices, self._gone)
        plans = plans or [self.plans[index] for index in indices]
        arguments = [(i, *one, start(i)) for i, one in zip(indices, plans, strict=True)]
        groups = self._group(tuple(indices))
        parts = [batches.take(arguments, where) for _, where, _ in groups]
        packed = [_packed(part) for part in parts]
        with self.interrupts:
            self._start_hosts([host for host, _, _ in groups], movable=self._restarting)
            for index in indices:
                self.builds[index] = next(_BUILDS)
            limit = self._settings.startup_timeout
            for (host, _, members), part, data in zip(groups, parts, packed, strict=True):
                self._post(call, host, "build", members, part, data, limit)
            if then_wait:
                self.finish(call).check()
        return call

    def cancel(self, call: Call) -> None:
        """Give up a call, and tell the hosts to stop its jobs."""
        with self.interrupts:
            for request in self.ledger.open.values():
                if request.call is call:
                    with suppress(ConnectionError):
                        command = wire.Command(request.ticket, "cancel", (), None)
                        request.link.put(wire.write(command), False)
            self.ledger.abandon(call)

    def link_of(self, index: int) -> HostLink | None:
        return self.links[self._host_of[index]]

    def _start_of(self, index: int) -> MovedState | bool:
        return self._moved.get(index, False)

    def _start_hosts(self, hosts: Sequence[int], movable: bool) -> None:
        if empty := [host for host in hosts if self.links[host] is None]:
            links = self.hosts.start([self._variables[host] for host in empty], movable)
            for host, link in zip(empty, links, strict=True):
                self.links[host] = link

    def _grouped(self, indices: tuple[int, ...]) -> list[tuple[int, Where, tuple[int, ...]]]:
        """For each host: its number, its environments' positions in ``indices``, and those."""
        positions: dict[int, list[int]] = {}
        for position, index in enumerate(indices):
            positions.setdefault(self._host_of[index], []).append(position)
        return [
            (host, batches.as_where(own), tuple(indices[position] for position in own))
            for host, own in positions.items()
        ]

    def _post(
        self,
        call: Call,
        host: int,
        operation: str,
        indices: Sequence[int],
        arguments: Tree,
        packed: Any,
        limit: float | None,
    ) -> None:
        link = self.links[host]
        assert link is not None
        request = Request(call, link, operation, indices, arguments, limit, self._deadline(limit))
        is_step = operation in wire.STEPS
        sharing = link.sharing if call.sharing else wire.NO_SHARING
        ticket = self.ledger.add(request)
        command = wire.Command(
            ticket, operation, indices, packed, call.eager and is_step, sharing, limit
        )
        link.building |= request.builds
        try:
            # Through a pipe, a step's answer could overtake that of the build before it.
            link.put(wire.write(command), is_step and not link.building)
        except ConnectionError:
            return  # the next wait finds the cluster gone, and says so
        except KeyboardInterrupt:  # in an inline host, which will never answer
            self.ledger.settle(request)
            raise

    def _deadline(self, limit: float | None) -> float:
        if limit is None:
            return math.inf
        grace = _GRACE_SECONDS if self._settings.isolation == "process" else 0
        return time.monotonic() + limit + grace

    # Receiving

    def finish(self, call: Call, timeout: float | None = None) -> Call:
        """Wait for the whole call, or raise TimeoutError. What is missing then is given up."""
        try:
            self.wait(call.settled, timeout)
        finally:
            if call.missing:
                self.ledger.abandon(call)
        return call

    def wait(self, ready: Callable[[], object], timeout: float | None = None) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with self.interrupts:
            while not ready():
                now = time.monotonic()
                try:
                    message = self.hosts.receive(max(0, min(_POLL_SECONDS, deadline - now)))
                    if message is not None:
                        self._take(message)
                    if message is None or now > self._checked + _POLL_SECONDS:
                        self._check_hosts()
                except ConnectionError as error:
                    self._lose_cluster(str(error))
                if not ready():
                    self.interrupts.deliver()
                    if message is None and time.monotonic() >= deadline:
                        raise TimeoutError(f"no answer in {timeout} s")

    def _take(self, message: bytes) -> None:
        ticket, indices, payload, reported, offer = wire.read(message)
        request = self.ledger.open.get(ticket)
        if request is None:
            return
        link = request.link
        link.busy = False
        if offer:
            link.memory = shared.attach(offer)
            link.sharing = wire.SHARING if link.memory else wire.NO_SHARING
        failures = [Failure._make(fields) for fields in reported]
        if request.operation == "work" and payload is not None:
            request.deadline = self._deadline(request.limit)
            try:
                if (part := pickle.loads(payload)) is not None:
                    request.call.parts.append(part)
            except Exception as trouble:
                failures += [_unreadable(index, trouble) for index in request.left]
        elif indices:
            failures += self._accept(request, indices, payload)
        raised = [failure for failure in failures if failure.kind == RAISED]
        for failure in raised:
            original = self.hosts.exception(failure)
            error = raised_error(failure, request.call.doing, link.place, original)
            request.call.errors.setdefault(failure.env, error)
            if request.restarts:
                self._moved.pop(failure.env, None)
                self.lost[failure.env] = "its host was lost, and it couldn't be built again"
        if len(indices) == len(request.left) or request.operation == "close":
            self.ledger.settle(request)
        else:
            self.ledger.settle(request, {*indices, *(failure.env for failure in raised)})
        if request.builds:
            link.building = False
            for waiting in self.ledger.open.values():
                if waiting.link is link:
                    link.building |= waiting.builds
                    waiting.deadline = self._deadline(waiting.limit)
        for failure in failures:
            if failure.kind != RAISED:
                self._lose([failure.env], failure.summary, hung=failure.kind == HUNG)

    def _accept(self, request: Request, indices: Sequence[int], payload: Any) -> list[Failure]:
        """File the results. Those that can't be unpickled here become failures."""
        call, failures = request.call, []
        if request.operation in wire.OBSERVING:
            try:
                call.rows.append(unpack_steps(indices, payload, request.link.memory))
            except Exception as error:
                return [_unreadable(index, error) for index in indices]
            return []
        for index, data in zip(indices, payload, strict=True):
            if request.builds:
                self.lost.pop(index, None)
                self._moved.pop(index, None)
            try:
                call.values[index] = pickle.loads(data)
            except Exception as error:
                failures.append(_unreadable(index, error))
        return failures

    # Losses

    def _check_hosts(self) -> None:
        now = self._checked = time.monotonic()
        dead = {link: why for link in self.links if link and (why := self.hosts.loss(link))}
        if not dead and not self.ledger.overdue(now):
            return
        while (message := self.hosts.receive(0)) is not None:  # what came in time counts
            self._take(message)
        late = self.ledger.overdue(now)
        for host, link in enumerate(self.links):
            if link and link in dead:
                self._lose_host(host, link, *dead[link], hung=False)
            elif link and link in late:
                setting = "startup_timeout" if late[link].builds else "timeout"
                reason = f"no answer from {link.place} in {setting}={late[link].limit:g} s"
                self._lose_host(host, link, reason, None, hung=True)

    def _lose_host(
        self,
        host: int,
        link: HostLink,
        reason: str,
        snapshots: Mapping[int, bytes] | None,
        *,
        hung: bool,
    ) -> None:
        self.links[host] = None
        try:
            self.hosts.drop(link, hung=hung)
        finally:
            if snapshots is None or self._closing:
                self._lose(self.shares[host], reason, hung=hung)
            else:
                self._move(host, reason, snapshots)

    def _move(self, host: int, reason: str, snapshots: Mapping[int, bytes]) -> None:
        """Go on from a host that has left as planned. It has not begun what it hasn't answered."""
        share, requests = self.shares[host], self.ledger.open.values()
        unbuilt = {*self.lost, *(i for request in requests if request.builds for i in request.left)}
        stranded = [index for index in share if index not in snapshots and index not in unbuilt]
        if stranded:
            self._lose(stranded, f"{reason}, and no snapshot could be taken", planned=True)
        unanswered = self.ledger.withdraw(set(share) - set(stranded))
        # A job was cut short, and its caller knows how much of it is left.
        again = [pair for pair in unanswered if pair[0].operation != "work"]
        moved = {i: MovedState(state, self._restarting) for i, state in snapshots.items()}
        self._moved |= moved
        self.lost.update(dict.fromkeys(moved, reason))
        try:
            if moved or again:
                self._start_hosts([host], movable=self._restarting or len(moved) == len(share))
                self._restart(sorted(moved), again, self._start_of)
                unanswered = [pair for pair in unanswered if pair[0].operation == "work"]
        except (ClusterError, ConnectionError) as trouble:
            reason += f", and no new host could start: {trouble}"
        finally:
            _fail(unanswered, lost_error(share, reason, planned=True))

    def _lose_cluster(self, cause: str) -> None:
        self._gone = f"the cluster is gone ({cause}); go on with fleet.reopen(client)"
        self.links = [None] * len(self.links)
        self._lose(range(len(self.plans)), self._gone)

    def _lose(
        self, indices: Sequence[int], reason: str, *, hung: bool = False, planned: bool = False
    ) -> None:
        """Restart the environments if that is wanted, and fail what can't be asked again."""
        unanswered = self.ledger.withdraw(indices)
        self.lost.update(dict.fromkeys(indices, reason))
        wanted = self._restarting and not self._gone
        wanted = wanted and not any(r.builds and not r.restarts for r, _ in unanswered)
        try:
            if wanted and not planned and not self._limit.allow(indices):
                reason += f", and max_restarts={self._limit.most} is used up"
            elif wanted:
                again = [pair for pair in unanswered if _repeatable(pair[0])]
                self._restart(indices, again, lambda index: True)
                unanswered = [(r, left) for r, left in unanswered if not _repeatable(r) | r.builds]
                reason += f"; {name_envs(indices)} restarted, without the call's result"
        except (ClusterError, ConnectionError) as trouble:
            reason += f", and no new host could start: {trouble}"
        finally:
            _fail(unanswered, lost_error(indices, reason, hung=hung, planned=planned))

    def _restart(
        self,
        indices: Sequence[int],
        again: list[tuple[Request, list[int]]],
        start: Callable[[int], bool | MovedState],
    ) -> None:
        """Rebuild, and queue the unanswered commands behind that. A new slot reports the crash."""
        errors = again[0][0].call.errors if again else {}
        if indices:
            self.build(Call("to restart", errors=errors), indices, start=start)
        for index in indices:
            del self.lost[index]
        for request, left in again:
            part = batches.take(request.arguments, [request.indices.index(i) for i in left])
            call, host = request.call, self._host_of[left[0]]
            call.sharing = False  # the host's memory may hold the others' answers
            self._post(call, host, request.operation, left, part, _packed(part), request.limit)

    # Ending

    def close(self, timeout: float | None) -> None:
        """Close the environments and wait for that, briefly if a call is still running."""
        busy = bool(self.ledger.open) or any(link and link.busy for link in self.links)
        waits = busy or timeout != 0
        if timeout is None:
            timeout = _BUSY_CLOSE_SECONDS if busy else self._settings.startup_timeout
        self._restarting, self._closing = False, True
        self.ledger.fail_all("the fleet was closed")  # by a signal's handler, if one is waited for
        call = Call("to close")
        try:
            with self.interrupts:
                for host, link in enumerate(self.links):
                    if link is not None:
                        self._post(call, host, "close", tuple(self.shares[host]), None, None, None)
                self.wait(lambda: not call.missing, timeout)
        except TimeoutError:
            stuck = [index for request in self.ledger.open.values() for index in request.left]
            message = (
                f"{name_envs(stuck)} didn't close in {timeout:g} s, since a call is still running"
            )
            if waits:  # idle hosts that are given no time close by themselves
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        finally:
            self.links = []
            self.hosts.close()
        call.errors = {i: e for i, e in call.errors.items() if not isinstance(e, EnvCrashError)}
        call.check()


def _fail(unanswered: list[tuple[Request, list[int]]], error: EnvCrashError) -> None:
    for request, left in unanswered:
        request.call.errors.update(dict.fromkeys(left, error))
        request.call.lost = True


def _repeatable(request: Request) -> bool:
    """Whether it makes sense to ask a rebuilt environment the same."""
    return request.operation in wire.OBSERVING and request.operation != "simulate"


def _packed(arguments: Tree) -> Any:
    return pickled(arguments, "an argument", wire.pack)


def _unreadable(index: int, error: Exception) -> Failure:
    return Failure(index, RAISED, f"its result can't be unpickled here: {error!r}")
