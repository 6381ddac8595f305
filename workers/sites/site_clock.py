"""Where a site's time goes."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

#: Over windows of at least this long, a site is short of data from the first of these shares of
#: time spent waiting for it, until the second.
_WINDOW_SECONDS = 0.1
_SHORT, _SUPPLIED = 1 / 3, 0.1


class Activity(Enum):
    COMPUTING = auto()
    #: For the coordinator, which includes packing and unpacking models.
    WAITING = auto()
    STARVED = auto()
    #: Before its first minibatch, and after its last.
    ABSENT = auto()


class SiteTime(NamedTuple):
    """Seconds. Time without data is in neither."""

    computing: float = 0.0
    waiting: float = 0.0

    def plus(self, other: SiteTime) -> SiteTime:
        return SiteTime(self.computing + other.computing, self.waiting + other.waiting)


class SiteClock:
    """Adds up a site's activities, on whatever clock its driver has."""

    def __init__(self) -> None:
        #: Whether the site has lately spent much of its time waiting for data.
        self.is_short_of_data = False
        self._seconds = dict.fromkeys(Activity, 0.0)
        self._activity, self._since = Activity.ABSENT, 0.0
        self._window: tuple[float, float] | None = None  # its start, and the seconds starved then

    @property
    def time(self) -> SiteTime:
        return SiteTime(self._seconds[Activity.COMPUTING], self._seconds[Activity.WAITING])

    def switch(self, activity: Activity, now: float) -> None:
        """Record what the site does from now on."""
        if self._window is None:
            if activity is not Activity.COMPUTING:
                return
            self._window = now, 0.0
        self._seconds[self._activity] += now - self._since
        self._activity, self._since = activity, now
        start, starved_before = self._window
        if now - start >= _WINDOW_SECONDS:
            starved = self._seconds[Activity.STARVED]
            share = (starved - starved_before) / (now - start)
            self.is_short_of_data = share > (_SUPPLIED if self.is_short_of_data else _SHORT)
            self._window = now, starved
