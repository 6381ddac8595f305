"""A host: carries out commands on its environments, and sends replies. It doesn't use Dask."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import batches, shared, wire
from .child import dumps_result
from .failures import Failure, raised
from .host_context import HostContext
from .slot import Description
from .slots import ProcessSlots, SlotResults, ThreadSlots
from .step_batch import pack_steps
from .wire import Command, Reply

#: An eager command's results wait at most about this long for the next environment's.
_HOLD_SECONDS = 0.0005


class Host:
    """Handles one command at a time.

    ``send`` takes a reply, and ``cancelled`` says whether the client gave up a ticket's job.
    """

    def __init__(
        self,
        slots: ThreadSlots | ProcessSlots,
        send: Callable[[bytes], object],
        cancelled: Callable[[int], bool] = lambda ticket: False,
    ) -> None:
        self._slots = slots
        self._send = send
        self._descriptions: dict[int, Description] = {}
        self._context = HostContext(
            slots, self._descriptions, lambda reply: send(wire.write(reply)), cancelled
        )
        self._layouts: dict[int, Hashable] = {}
        self._same_layout = True
        #: How long each environment's last eager step took.
        self._seconds: dict[int, float] = {}
        #: For each child process, a thread that waits for its eager steps.
        self._waiters: dict[int, ThreadPoolExecutor] = {}
        self._region: shared.Region | None = None
        #: The layouts of the environments now, and when the region was made.
        self._form: tuple[Hashable, ...] = ()
        self._region_form: tuple[Hashable, ...] | None = None

    def handle(self, message: bytes) -> bool:
        """Carry out a command. Returns whether the host goes on."""
        command = Command._make(wire.read(message))
        if command.operation == "close":
            self._send(wire.write(Reply(command.ticket, (), None, self.close().failures)))
            return False
        if command.operation == "cancel":  # its job had ended already
            return True
        try:
            tree = wire.unpack(command.arguments, copy=True)
            given = batches.rows(tree, len(command.indices))
            arguments = zip(given) if command.operation in wire.STEPS else given
            if command.eager:
                self._run_eagerly(command, dict(zip(command.indices, arguments, strict=True)))
                return True
            self._await_eager_steps(command.indices)
            if command.operation == "work":
                self._context.run_job(command, *tree[0])
                return True
            if command.operation == "keep":
                self._context.cache_policy(*tree[0])
                outcome = SlotResults(command.indices, [None] * len(command.indices), [])
            elif command.operation == "build":
                outcome = self._build(command, arguments)
            else:
                outcome = self._slots.run(
                    command.operation, command.indices, arguments, command.timeout
                )
        except Exception as error:  # most likely, an argument can't be unpickled here
            outcome = SlotResults((), [], [raised(index, error) for index in command.indices])
        self._reply(command, outcome)
        return True

    def hand_over(self) -> dict[int, bytes]:
        """The snapshots of the environments that can give one, for another host to go on from."""
        self._await_eager_steps(list(self._waiters))
        indices = list(self._descriptions)
        outcome = self._slots.run("hand_over", indices, [()] * len(indices))
        return dict(zip(outcome.indices, outcome.results, strict=True))

    def close(self) -> SlotResults:
        self._await_eager_steps(list(self._waiters))
        if self._region:
            self._region.close()
            self._region = None
        return self._slots.close()

    def _build(self, command: Command, arguments: Any) -> SlotResults:
        outcome = self._slots.build(command.indices, arguments, command.timeout)
        for index, description in zip(outcome.indices, outcome.results, strict=True):
            self._descriptions[index] = description
            self._layouts[index] = batches.layout(description.observation_space)
        self._same_layout = len(set(self._layouts.values())) <= 1
        form = tuple(self._layouts.values())
        self._form = self._form if form == self._form else form
        return outcome

    # Answering for each environment as soon as it is done

    def _run_eagerly(self, command: Command, arguments: dict[int, tuple[Any, ...]]) -> None:
        """Step the fastest environments first, and reply whenever the next would delay them."""
        if self._slots.parallel:
            for index, given in arguments.items():
                if index not in self._waiters:
                    self._waiters[index] = ThreadPoolExecutor(1, "driftsync-env")
                self._waiters[index].submit(self._run_one, command, index, given)
            return
        done: list[int] = []
        results: list[Any] = []
        since = now = time.perf_counter()
        for index in sorted(arguments, key=lambda index: self._seconds.get(index, 0)):
            if done and now - since + self._seconds.get(index, 0) > _HOLD_SECONDS:
                self._reply(command, SlotResults(done, results, []))
                done, results = [], []
                since = now = time.perf_counter()
            outcome = self._slots.run(command.operation, (index,), (arguments[index],))
            before, now = now, time.perf_counter()
            self._seconds[index] = now - before
            done += outcome.indices
            results += outcome.results
            if outcome.failures:
                self._reply(command, outcome)
        if done:
            self._reply(command, SlotResults(done, results, []))

    def _run_one(self, command: Command, index: int, given: tuple[Any, ...]) -> None:
        try:
            outcome = self._slots.run(command.operation, (index,), (given,), command.timeout)
        except Exception as error:
            outcome = SlotResults((), [], [raised(index, error)])
        self._reply(command, outcome)

    def _await_eager_steps(self, indices: Sequence[int]) -> None:
        """Wait for the eager steps of these environments, which the client may have given up."""
        if self._waiters:
            for index in self._waiters.keys() & indices:
                self._waiters.pop(index).shutdown()

    # Replying

    def _reply(self, command: Command, outcome: SlotResults) -> None:
        indices, results, failures = outcome
        try:
            payload, offer = self._pack(command, indices, results) if indices else (None, None)
        except Exception as error:
            self._reply_singly(command, outcome, error)
        else:
            self._send(wire.write(Reply(command.ticket, indices, payload, failures, offer)))

    def _reply_singly(self, command: Command, outcome: SlotResults, error: Exception) -> None:
        """Send the results one by one, so that one that can't be packed fails alone."""
        indices, results, failures = outcome
        command = command._replace(sharing=wire.NO_SHARING)
        if len(indices) == 1:
            failures = [*failures, _unsendable(command, indices[0], error)]
        else:
            for index, result in zip(indices, results, strict=True):
                self._reply(command, SlotResults((index,), [result], []))
        if failures:
            self._reply(command, SlotResults((), [], failures))

    def _pack(
        self, command: Command, indices: Sequence[int], results: list[Any]
    ) -> tuple[Any, shared.Offer | None]:
        if command.operation not in wire.OBSERVING:
            return [dumps_result(result) for result in results], None
        items, *columns = zip(*results, strict=True)
        # The region is for replies that have all the host's environments.
        is_whole = command.sharing != wire.NO_SHARING and len(indices) == len(self._descriptions)
        region = self._shared_region() if is_whole else None
        if region and command.sharing == wire.SHARING:
            batches.stack_into(region.arrays, items)
            return pack_steps(self._packed_places, columns), None
        if self._same_layout or len({self._layouts[index] for index in indices}) == 1:
            observations = batches.stack(self._descriptions[indices[0]].observation_space, items)
        else:
            observations = list(items)
        # It is offered every time, since the client may have given up the last reply.
        return pack_steps(wire.pack(observations), columns), region.offer if region else None

    def _shared_region(self) -> shared.Region | None:
        """It is made once. Environments that are rebuilt with another layout go without."""
        if self._region_form is None and self._same_layout:
            self._region_form = self._form
            space = next(iter(self._descriptions.values())).observation_space
            if region := shared.create(space, len(self._descriptions)):
                self._region, self._packed_places = region, wire.pack(region.places)
        return self._region if self._region_form is self._form else None


def _unsendable(command: Command, index: int, error: Exception) -> Failure:
    failure = raised(index, error)
    if command.operation not in wire.OBSERVING:
        return failure
    what = "what it returned doesn't fit its observation space, or can't be pickled"
    return failure._replace(summary=f"{what}: {failure.summary}")
