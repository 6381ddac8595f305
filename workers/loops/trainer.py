"""A user's loop, as a site's trainer. To the run, each optimiser step is a minibatch of one row."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...cluster.member import LinkLost
from ...common.children import allow_data_loader_workers
from ...protocol.messages import Logs, Position
from ...protocol.safe_functions import Zone
from ..models import Block, RunStore, TorchState, TorchTrainer, Trained
from ..sites import Segment
from .frozen import FrozenParameters
from .layout import LAYOUT, ModelLayout
from .site import LoopSite, RunLink, in_this_thread
from .turns import RunEnded, TaskTurns, ThreadTurns

_STEPS_IN_A_BLOCK = 4096
#: The run and the site that last shared each module in this process.
_sharers: WeakKeyDictionary[Any, tuple[uuid.UUID, int]] = WeakKeyDictionary()


class _LoopPhase(Enum):
    #: The client has a trainer too, which only makes the result.
    AT_THE_CLIENT = auto()
    #: Until the loop calls `share`.
    SETTING_UP = auto()
    TRAINING = auto()
    DONE = auto()


@dataclass(frozen=True)
class StepFeed:
    """A feed that only counts steps, without end."""

    live = False
    replayable = True

    def segments(self, position: Position, prepare: Any) -> Iterator[Segment]:
        block = Block(None, np.arange(_STEPS_IN_A_BLOCK + 1))
        for start in itertools.count(position[0] if position else 0, _STEPS_IN_A_BLOCK):
            yield Segment(block, (start,))


class LoopTrainer(TorchTrainer, RunLink):
    """Calls ``function(site)``. The protocol calls its `Trainer` side, and the site its `RunLink`.

    The function makes the model, so only site 0 can offer the first E. An E that arrives before
    `share` is held until then.
    """

    path = "loop"
    is_loop = has_run = True
    fitted = False

    def __init__(self, function: Callable[[LoopSite], Any], sites: int, seed: int) -> None:
        self._function, self._sites, self._seed = function, sites, seed
        self._turns: TaskTurns | ThreadTurns | None = None
        self._site: LoopSite | None = None
        self._first_step = self._steps_to_repeat = 0
        self._run = uuid.uuid4()
        self._phase = _LoopPhase.AT_THE_CLIENT
        self._has_stepped = False
        self._held: tuple[Any, ...] | None = None  # the arguments of `begin_round`
        self._frozen: FrozenParameters | None = None
        self._sums: dict[str, tuple[Any, int]] = {}
        self._last: dict[str, Any] = {}

    # The protocol's side

    def join(self, site: int, store: RunStore) -> None:
        super().join(site, store)
        self._index, self._store, self._phase = site, store, _LoopPhase.SETTING_UP

    def start_at(self, steps: int) -> None:
        if self._site:
            raise LinkLost("its latest steps were lost with the coordinator")
        self._first_step = self._steps_to_repeat = steps

    def drive(self, turns: Iterator[bool]) -> None:
        allow_data_loader_workers()
        self._turns = TaskTurns(turns)
        self._turns.run(self._run_loop)

    def close(self) -> None:
        """Let go of the model now, since the site and its trainer refer to each other."""
        try:
            if self._turns:
                self._turns.close()
        finally:
            self._turns = self._site = self._frozen = self._held = None
            self._optimizers = ()
            vars(self).pop("_state", None)

    def prepare(self, batch: Any) -> tuple[Any, int]:
        raise TypeError("a loop reads its own data")

    def initial_state(self, data: Any = None) -> np.ndarray | None:
        if self._phase is _LoopPhase.AT_THE_CLIENT:
            return None
        if self._phase is _LoopPhase.SETTING_UP:
            self._resume_loop(for_step=False)
        if self._index:
            return None
        self._store.attach(ModelLayout.of(self._state).attachments(self._state))
        return self.get_state()

    @property
    def weights(self) -> int | None:  # type: ignore[override]
        if self._phase is _LoopPhase.AT_THE_CLIENT:
            return None
        return (self._layout() if self._phase is _LoopPhase.SETTING_UP else self._state).n_weights

    def read_state(self) -> TorchState | np.ndarray:
        return self._held[1] if self._held else self._state

    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        if self._phase is _LoopPhase.SETTING_UP:
            self._held = zone, state, correction, rows, sites
            return
        is_training = self._phase is _LoopPhase.TRAINING
        if is_training and (change := self._check_model().change(thorough=False)):
            raise RuntimeError(change)
        super().begin_round(zone, state, correction, rows, sites)

    def train(self, block: Block, start: int, stop: int, phi_limit: float) -> Trained:
        self._resume_loop(for_step=True)
        steps, self._has_stepped = int(self._has_stepped), False
        phi = self._after_step(phi_limit) if steps else self._state.phi()
        return Trained(steps, phi, 0.0, 0.0, last=self._phase is _LoopPhase.DONE)

    def take_logs(self) -> Logs:
        sums, self._sums = self._sums, {}
        return tuple((name, float(total) / count) for name, (total, count) in sums.items())

    def last_logs(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._last.copy().items()}

    def open_attachments(self, attachments: Mapping[str, bytes]) -> None:
        self._attachments = attachments

    def model(self, state: np.ndarray, rows: int) -> dict[str, Any]:
        layout = ModelLayout.from_bytes(self._attachments[LAYOUT])
        return layout.state_dict(state, self._attachments)

    # The loop's side

    def use_optimizers(self, optimizers: list[Any]) -> None:
        self._optimizers = optimizers

    def note_steps_were_read(self) -> None:
        self._steps_to_repeat = 0

    def set_weight(self, weight: float) -> None:
        self.site_weight = weight

    def share(self, state: TorchState) -> None:
        run, site = _sharers.get(state.module, (None, None))
        if run == self._run and site != self._index:
            raise RuntimeError(
                f"site {site} has shared this very model. Each site needs its own: make the model "
                "inside the function"
            )
        _sharers[state.module] = self._run, self._index
        self._state, self._phase = state, _LoopPhase.TRAINING
        if held := self._held:
            self._held = None
            self.begin_round(*held)
        del held  # it is a whole model
        self._await_step(after_step=False)

    def step(self) -> None:
        if self._steps_to_repeat:
            self._store.warn(
                f"site {self._index} starts with {self._steps_to_repeat:,} of its steps in the "
                "model, and will take them again: its loop should skip site.steps of them"
            )
        self._steps_to_repeat, self._has_stepped = 0, True
        self._await_step(after_step=True)

    def log(self, values: dict[str, Any]) -> None:
        self._last |= values
        for name, value in values.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + value, count + 1

    def finish(self) -> None:
        if self._phase is _LoopPhase.DONE:
            return
        self._end_steps()
        assert self._turns is not None
        while self._turns.await_step(after_step=True):
            pass
        if (estimate := self._store.final_estimate()) is None:
            raise RunEnded
        self._state.load(estimate)

    def _run_loop(self) -> None:
        self._site = LoopSite(self._index, self._sites, self._first_step, self)
        with in_this_thread(self._site):
            try:
                self._function(self._site)
            except SystemExit as error:
                if error.code:
                    raise RuntimeError(f"it called sys.exit({error.code!r})") from error
        if self._phase is _LoopPhase.SETTING_UP:
            raise RuntimeError("it ended without calling site.share(model, optimizer)")
        if self._phase is _LoopPhase.TRAINING:
            self._end_steps()

    def _end_steps(self) -> None:
        # Only a warning, since a loop may end by merging its adapters or pruning its own copy.
        if change := self._check_model().change(thorough=True):
            self._store.warn(f"at site {self._index}, {change}")
        self._phase = _LoopPhase.DONE

    def _resume_loop(self, for_step: bool) -> None:
        self._turns = self._turns or ThreadTurns(self._run_loop, (self._seed, self._index))
        self._turns.resume_loop(for_step)

    def _await_step(self, after_step: bool) -> None:
        assert self._turns is not None
        if not self._turns.await_step(after_step):
            raise RunEnded

    def _check_model(self) -> FrozenParameters:
        """The first time, compare the site's model with the run's, and adopt its frozen values."""
        if self._frozen is None:
            layout = self._layout()
            layout.adopt(self._state, self._store.attachment)
            self._frozen = FrozenParameters(self._state, layout)
        return self._frozen

    def _layout(self) -> ModelLayout:
        data = self._store.attachment(LAYOUT)
        assert data is not None  # site 0 attaches it before it offers E
        return ModelLayout.from_bytes(data)
