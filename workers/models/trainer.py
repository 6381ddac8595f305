"""What a site needs from a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ...protocol.messages import Logs
from ...protocol.replica import Readable
from ...protocol.safe_functions import Zone
from .predictions import FrozenLoss, OutputKind, Predictions
from .rows import Block
from .single_rows import RowBuffer


@runtime_checkable
class Learner(Protocol):
    """Any model that driftsync can train: one flat float vector, and a way to improve it."""

    def get_state(self) -> np.ndarray: ...

    def set_state(self, state: np.ndarray) -> None: ...

    def learn(self, batch: Any) -> Any:
        """Train on one minibatch. It may return that minibatch's mean loss before training."""


class BatchError(ValueError):
    """A minibatch can't be trained on. ``index`` is its place in its block."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


class Trained(NamedTuple):
    """What one call of `Trainer.train` did."""

    steps: int
    #: φ after the last minibatch; it is left unspecified when no limit was given.
    phi: float
    #: The test-then-train loss, summed over rows of total weight ``loss_weight`` (0 if unknown).
    loss: float
    loss_weight: float
    #: Whether a trainer that makes its own data has no more.
    last: bool = False
    #: Under `Trainer.tests_first`, what the model said of each minibatch before it learnt from it.
    predictions: Predictions | None = None


class RunStore(Protocol):
    """What a run holds for its sites, outside the protocol."""

    def attach(self, attachments: Mapping[str, bytes]) -> None:
        """Keep these with the run and its checkpoints, unless it has attachments already."""

    def attachment(self, name: str) -> bytes | None: ...

    def final_estimate(self) -> np.ndarray | None:
        """E, if the run has closed its last round without a failure."""

    def warn(self, text: str) -> None:
        """Tell the run's user."""


class Trainer(ABC):
    """One site's copy of the model. It pickles, and shares nothing with the user's object."""

    #: For the report: "kernel", "partial_fit", "learn" or "loop".
    path: str
    #: Whether it takes gradient steps, which is what drift correction assumes.
    gradient: bool
    #: Whether the user's model has been trained already, so that no warm-up is needed.
    fitted: bool
    #: Rows that the user's model had seen before this run, for its learning-rate schedule.
    rows_before: int = 0
    #: How many leading entries of the state are weights rather than buffers; None for all.
    weights: int | None = None
    #: How many rounds of one minibatch are to be expected at the start, and no cause for a warning.
    short_start: int = 0
    #: How many steps a site may always be ahead of the slowest, however short a pass is.
    least_lead: int = 1
    #: Whether it is known to be a linear model.
    is_linear: bool = False
    #: The threshold that suits it if the user gives none, or None to go by the measured drift.
    threshold: float | None = None
    #: The factor by which a penalty has shrunk every weight since the site last set this to 1.
    #: A trainer that keeps it lets the site send only the weights that its rows have touched.
    decay: float = 1.0
    #: How many steps make a round worth its cost, where a step touches few of the weights.
    worthwhile_steps: int = 0
    #: The site's weight in the mean of the drifts.
    site_weight: float = 1.0
    #: Whether it runs a user's own loop, which finds its data and may outlast the last round.
    is_loop: bool = False
    #: Whether `train` is to return predictions. That needs an `output_kind`.
    tests_first: bool = False
    #: Whether it is to follow data that changes, at the price of forgetting what came before.
    adapts: bool = False
    #: Whether that makes any difference to it.
    can_adapt: bool = False
    #: At most so many of a site's first rows were in the model before the run.
    known_rows: int = 0

    def join(self, site: int, store: RunStore) -> None:  # noqa: B027
        """Become this site's trainer."""

    def start_at(self, steps: int) -> None:  # noqa: B027
        """The site's data goes on from here, since E holds so many of its steps."""

    def drive(self, turns: Iterator[bool]) -> None:
        """Run a site's task, which pauses before each `train` (True) and `initial_state`."""
        for _ in turns:
            pass

    def read_state(self) -> Readable:
        """The model now, for a caller that reads it in pieces. That may spare a copy of it."""
        return self.get_state()

    def take_logs(self) -> Logs:
        """The means of what the user has logged since the last call."""
        return ()

    def describe_optimizer(self) -> int:
        """Flags of `messages.Optimizer`. It is called once for each drift."""
        return 0

    def last_logs(self) -> dict[str, float]:
        """The latest of each value that the user has logged. Any thread may ask."""
        return {}

    def output_kind(self) -> OutputKind:
        """What its predictions stand for. It raises `InputError` if it can't make any."""
        raise NotImplementedError

    def freeze(self) -> FrozenLoss:
        """The loss of a copy of the model as it is now, which training leaves alone."""
        raise NotImplementedError

    def renew(self) -> None:  # noqa: B027
        """The data has changed, so learn fast again. All sites hear so after one `begin_round`."""

    def row_buffer(self) -> RowBuffer | None:
        """Something that checks single rows faster than `prepare`, which has had one already."""
        return None

    def open_attachments(self, attachments: Mapping[str, bytes]) -> None:  # noqa: B027
        """Take what `model` needs of the sites' attachments."""

    def load_code(self) -> None:  # noqa: B027
        """Import and compile the training code, so that the first minibatch needn't."""

    def close(self) -> None:  # noqa: B027
        """Free what training has opened. The site has ended."""

    @abstractmethod
    def initial_state(self, data: Any = None) -> np.ndarray | None:
        """The state that all sites start from, or None if it depends on data not yet given.

        ``data`` is a result of `prepare`, and isn't trained on.
        """

    @abstractmethod
    def prepare(self, batch: Any) -> tuple[Any, int]:
        """Check and convert a source's batch, or a part's `Rows`. Returns it with its row count.

        Estimators return `Rows`, which may then be sliced and joined. This runs on the thread
        that reads ahead, so it never touches the model. It raises `BatchError`.
        """

    @abstractmethod
    def get_state(self) -> np.ndarray:
        """The model now. The caller doesn't keep or change the array."""

    @abstractmethod
    def begin_round(
        self, zone: Zone, state: np.ndarray, correction: np.ndarray | None, rows: int, sites: int
    ) -> None:
        """Keep ``state`` as the model; its drift is measured from ``zone.estimate``.

        ``correction`` (``zone.weights`` long) is added after every minibatch, empty ones too.
        A learning-rate schedule stands at ``rows_before + rows``, and moves ``sites`` per row.
        This may come before any data: the state's length and dtype then give the model's shape.
        """

    @abstractmethod
    def train(self, block: Block, start: int, stop: int, phi_limit: float) -> Trained:
        """Train on minibatches from ``start``, at least one and none from ``stop`` on.

        It returns after the first that leaves φ not below ``phi_limit`` (with an infinite limit
        φ needn't be computed), and after about a millisecond's work. How far it goes depends on
        its arguments and the model alone, never on a clock. It raises `BatchError`.

        A trainer that makes its own data may return no steps while it collects a minibatch.
        """

    @abstractmethod
    def model(self, state: np.ndarray, rows: int) -> Any:
        """A new copy of the user's model that holds ``state``, after ``rows`` rows of this run."""

    def into_model(self, state: np.ndarray, rows: int) -> Any:
        """As `model`, but it may use up the trainer and keep the array, to spare copies."""
        return self.model(state, rows)
