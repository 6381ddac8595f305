"""What a run tells of its model while it learns: test-then-train scores, and alarms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ....protocol.messages import Change
from ....protocol.tallies import Tallies, current_sites

if TYPE_CHECKING:
    from ....protocol.coordinator import RoundClosed
    from ....workers.monitoring import Scoring


@dataclass(frozen=True)
class Scores:
    """Each metric on rows that were scored before they were trained on; None if undefined."""

    #: On the latest ``recent_rows``: each site's last 1,000 or more.
    recent: dict[str, float | None]
    #: On all ``rows`` so far.
    overall: dict[str, float | None]
    recent_rows: int
    rows: int
    #: The same for each site that has had rows. A site's own is empty.
    sites: dict[int, Scores] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, tallies: Tallies, scoring: Scoring | None) -> Scores | None:
        if not (scoring and tallies):
            return None
        recent = sum(tallies[site].recent for site in current_sites(tallies))
        overall = sum(tally.overall for tally in tallies.values())
        of_sites = (one for tally in tallies.values() for one in (tally.recent, tally.overall))
        table = np.array([recent, overall, *of_sites])
        values, rows = scoring.scores(table), table[:, 0].astype(int).tolist()
        merged, *sites = zip(values[::2], values[1::2], rows[::2], rows[1::2], strict=True)
        return cls(*merged, {site: cls(*one) for site, one in zip(tallies, sites, strict=True)})

    def as_dict(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "sites"}
        sites = {site: scores.as_dict() for site, scores in self.sites.items()}
        return plain | ({"sites": sites} if sites else {})

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Scores:
        sites = {int(site): cls.from_dict(one) for site, one in saved.get("sites", {}).items()}
        return cls(saved["recent"], saved["overall"], saved["recent_rows"], saved["rows"], sites)


@dataclass(frozen=True)
class Alarm:
    """A site's data has changed: so has the loss of a model that was held fixed."""

    site: int
    #: About where the change came among all the run's rows, and among the site's own.
    row: int
    site_row: int
    #: How many more rows the site took to notice it.
    delay: int
    loss_before: float
    loss_after: float

    @classmethod
    def all_of(cls, closed: RoundClosed) -> tuple[Alarm, ...]:
        commit = closed.commit

        def among_all(site: int, change: Change) -> int:
            if change.is_dealt:
                return change.row * len(commit.marks)
            return change.row * commit.rows // commit.marks[site].rows

        return tuple(
            cls(
                site,
                among_all(site, one),
                one.row,
                one.noticed - one.row,
                one.loss_before,
                one.loss_after,
            )
            for site, changes in closed.changes.items()
            for one in changes
        )

    def __str__(self) -> str:
        verb = "rose" if self.loss_after > self.loss_before else "fell"
        return (
            f"the data changed at site {self.site}, from about row {self.row:,}: "
            f"the loss {verb} from {self.loss_before:.3g} to {self.loss_after:.3g}"
        )
