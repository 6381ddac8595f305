"""Everything that the coordinator and the sites say to each other.

Each message names the coordinator's epoch, the round and the subround, and a site's messages name
its incarnation too. That is how either side knows a stale one.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import ClassVar, NamedTuple

from .vectors import Packed

#: A place in a site's data, in its feed's own terms; usually (pass, minibatch). () is the start.
Position = tuple[int, ...]
#: A float that travels in 64 bits.
Double = float
#: Values that a user's loop has logged, with their names.
Logs = tuple[tuple[str, float], ...]


class Mark(NamedTuple):
    """How far a site has come in the whole run."""

    position: Position = ()
    steps: int = 0
    rows: int = 0


class Change(NamedTuple):
    """A change in a site's data. The rows are counted as in its `Mark`."""

    row: int
    noticed: int
    loss_before: float
    loss_after: float
    #: Whether the sites take one stream's rows in turn, so that the site's row tells the stream's.
    is_dealt: bool = False

    @property
    def is_rise(self) -> bool:
        return self.loss_after > self.loss_before


Changes = tuple[Change, ...]


class Status(IntEnum):
    ACTIVE = 0
    IDLE = 1
    DONE = 2


class Optimizer(IntFlag):
    """What a site can tell of its own optimiser. It guides top-k's choice of momentum."""

    UNKNOWN = 0
    PLAIN = 1
    WITH_MOMENTUM = 2
    #: Adam or one of its kin.
    ADAPTIVE = 4
    #: Its rate has risen since the site's last drift.
    WARMING_UP = 8


@dataclass(frozen=True)
class Order:
    """From the coordinator to every site."""

    topic: ClassVar[str] = "Control"
    epoch: int
    round: int
    subround: int


@dataclass(frozen=True)
class Hello(Order):
    """A coordinator is listening: join it."""


@dataclass(frozen=True)
class Drain(Order):
    """The run is stopping. If you can't read your data again, finish what you have read."""


@dataclass(frozen=True)
class Stop(Order):
    """The run is over."""


@dataclass(frozen=True)
class Initialize(Order):
    """A round starts.

    ``estimate`` is E if the sites are ``regrouped``, and otherwise the mean drift, less ``shrink``
    times the last E. An infinite ``theta`` leaves the round unmonitored. Zero asks for φ before the
    first subround, because some sites may start with a drift.
    """

    topic = "Initialize"
    estimate: Packed
    theta: float
    #: The pace limit on a site's place, or 0 for none.
    limit: int
    #: Send the drift unasked after this many steps, or 0 for never. That ends a monitored round.
    period: int
    rows: int
    sites: int
    #: The sites' mean steps and rows in the last round, for drift correction.
    mean_steps: float
    mean_rows: float
    #: Whether the members differ from the last round's.
    regrouped: bool
    #: The safe zone's radius, or 0 if the threshold is fixed.
    radius: float = 0.0
    #: Whether momentum and the outer rate apply to the mean drift.
    pushed: bool = False
    shrink: Double = 0.0
    #: β, if the user has left it to the coordinator.
    momentum: Double = 0.0
    #: Whether a site noticed in the last round that the model has become worse.
    alarmed: bool = False


@dataclass(frozen=True)
class Theta(Order):
    """A subround starts."""

    topic = "Theta"
    theta: float
    limit: int


@dataclass(frozen=True)
class EndSubRound(Order):
    """Send φ, and await the next θ."""

    topic = "EndSubRound"


@dataclass(frozen=True)
class EndRound(Order):
    """Send the drift, and await the next E."""

    topic = "EndRound"
    #: Whether nothing may be left at the site: it sends the drift whole, and stops training.
    exact: bool


@dataclass(frozen=True)
class Personal(Order):
    """From the coordinator to one site."""

    topic = "Resume"
    site: int


@dataclass(frozen=True)
class Resume(Personal):
    """Go on: the increments up to ``counter`` are counted."""

    counter: int
    limit: int


@dataclass(frozen=True)
class Place(Personal):
    """You have data again. For the pace, count your first ``steps`` as reaching this ``place``."""

    steps: int
    place: int


@dataclass(frozen=True)
class Admit(Personal):
    """You are a member from the next round on. E holds your rows up to ``mark``."""

    incarnation: int
    mark: Mark
    #: Whether the coordinator still lacks a state to start from.
    wants_offer: bool
    #: Whether E holds all of your rows.
    finished: bool


@dataclass(frozen=True)
class Dismiss(Personal):
    """This incarnation, and any before it, has no further part in the run."""

    incarnation: int


@dataclass(frozen=True)
class Notice:
    """From a site. Its ``steps`` and ``status`` hold even when the rest is stale."""

    topic: ClassVar[str] = "Status"
    site: int
    incarnation: int
    epoch: int
    round: int
    subround: int
    steps: int
    status: Status


@dataclass(frozen=True)
class Join(Notice):
    """This incarnation asks to take part."""

    #: Whether it could read its data again, from any position.
    replayable: bool


@dataclass(frozen=True)
class StatusUpdate(Notice):
    """The site reached the pace limit, or its status changed."""


@dataclass(frozen=True)
class Supply(Notice):
    """Whether the site often waits for its data, so that nobody should keep pace with it."""

    is_short: bool


@dataclass(frozen=True)
class Scored(Notice):
    """The tally that the site's drift would carry if it were sent now."""

    tally: bytes


@dataclass(frozen=True)
class Heartbeat(Notice):
    """The site is alive, and has spent ``busy`` seconds on its current minibatch."""

    topic = "Heartbeat"
    busy: float


@dataclass(frozen=True)
class Offer(Notice):
    """A state to start from, for a model whose shape only the data can tell."""

    state: Packed
    #: How many of its leading entries are weights, or 0 for all.
    weights: int = 0


@dataclass(frozen=True)
class Increment(Notice):
    """The site's counter rose by ``amount``."""

    topic = "Increment"
    amount: int


@dataclass(frozen=True)
class Fs(Notice):
    """The site's φ(Xᵢ), in answer to a poll."""

    topic = "Fs"
    phi: float


@dataclass(frozen=True)
class Xs(Notice):
    """The site's drift Xᵢ, its place in its data, and its mean loss over ``loss_weight`` rows."""

    topic = "Xs"
    #: Xᵢ, less ``shrink`` times E. On sparse rows, that is zero where no row had an entry.
    drift: Packed
    position: Position
    rows: int
    loss: float
    loss_weight: float
    #: The length of what compression has left at the site.
    error: float
    #: Whether the site may train on before the next E arrives.
    goes_on: bool = False
    shrink: Double = 0.0
    #: ‖Xᵢ‖, and the steps that make a round worth its cost to this site.
    length: float = 0.0
    worthwhile_steps: int = 0
    #: The site's weight in the mean. 0 stands for 1, which then takes no bytes.
    weight: float = 0.0
    #: The means of what it has logged since its last drift.
    logs: Logs = ()
    #: The flags of `Optimizer`.
    optimizer: int = 0
    #: What its monitor has found in these rows. See tallies.py.
    tally: bytes = b""
    changes: Changes = ()


BROADCAST_TOPICS = tuple(kind.topic for kind in (Order, Initialize, Theta, EndSubRound, EndRound))
NOTICE_TOPICS = tuple(kind.topic for kind in (Notice, Heartbeat, Increment, Fs, Xs))


def personal_topic(site: int) -> str:
    return f"{Personal.topic}/{site}"


def topic_of(message: Order | Notice) -> str:
    return personal_topic(message.site) if isinstance(message, Personal) else message.topic
