"""Planning for files that grow: plan the rows there are now, and feed sites those that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...common.errors import InputError
from ...common.parameters import parameter
from ...workers.sites.runner import SiteSpec
from ...workers.sites.spool import Spool
from ...workers.tables.finding import expand
from ...workers.tables.follow import FollowFeed, RowRouter
from ...workers.tables.followed_file import Cursor, FollowedFile
from ...workers.tables.locations import Location
from ..runs import RunSettings, share_sites
from .columns import FeatureStyle
from .plan import TablePlan, check_inputs, plan_tables
from .spec import TableSpec, absolute_paths
from .tasks import TaskPool


def check_following(spec: TableSpec, settings: RunSettings) -> None:
    """Raise `InputError` for what can't go with following, and for mistakes in the first rows."""
    scored = "the loss of each round is measured on rows before they are trained on"
    simulated = settings.backend == "simulator"
    for named, given, reason in [
        (parameter("holdout"), spec.holdout, scored),
        (parameter("test"), spec.test, scored),
        (parameter("passes"), settings.passes > 1, "each row is trained on once"),
        (parameter("backend", "simulator"), simulated, "it can't wait for new rows"),
    ]:
        if given:
            raise InputError(f"{named} can't be used with {parameter('follow')}: {reason}")
    files = (FollowedFile(at, None, spec.reading, spec.named_columns) for at in _files(spec, []))
    tops = (file.take_all([], just_top=True) for file in files)
    check_inputs(_with_data(spec, [next(filter(None, tops), None)]))


@dataclass(frozen=True)
class FollowPlan:
    """A plan for the rows that were whole when it was made, and where in the files they end."""

    plan: TablePlan
    paths: Sequence[str]
    start: dict[Location, Cursor]

    @classmethod
    def scan(
        cls,
        spec: TableSpec,
        client: Any,
        workers: list[str],
        earlier: Sequence[Any] | None = None,
        style: FeatureStyle | None = None,
    ) -> FollowPlan:
        """Plan the rows that are whole now, or that were at an ``earlier`` scan's `start_json`."""
        notices: list[str] = []
        start, whole = {}, []
        with TaskPool(client, workers) as tasks:
            if earlier is None:
                batches = tasks.map(
                    _take_all, _files(spec, notices), spec.reading, spec.named_columns
                )
            else:
                batches = tasks.map(_take_again, earlier)
            for taken, noticed in batches:
                notices += noticed
                for location, cursor, rows in taken:
                    start[location] = cursor
                    whole.append(rows)
        plan = plan_tables(_with_data(spec, whole), client, workers, style=style)
        plan = replace(plan, notices=[*notices, *plan.notices])
        return cls(plan, absolute_paths(spec.data), start)

    def start_json(self) -> list[Any]:
        return [
            {"url": at.url, "name": at.name, "partition": at.partition, "cursor": cursor}
            for at, cursor in self.start.items()
        ]

    def sites(self, settings: RunSettings) -> list[SiteSpec]:
        rest = self.paths, self.start, self.plan.encoding, self._router(), settings.batch_size
        specs: list[Any] = share_sites(self.plan.shares, settings)
        return [replace(spec, feed=FollowFeed(spec.feed, *rest)) for spec in specs]

    def _router(self) -> RowRouter:
        parts: list[Any] = [share.parts[0] for share in self.plan.shares]
        if parts[0].groups is None:
            return RowRouter(len(parts))
        owners = {group: site for site, part in enumerate(parts) for group in part.groups.members}
        return RowRouter(len(parts), parts[0].groups.field, owners)


def _files(spec: TableSpec, notices: list[str]) -> list[Location]:
    found = (file for path in absolute_paths(spec.data) for file in expand(path, notices))
    return list({file.url: file for file in found}.values())


def _take_all(
    locations: Sequence[Location], spool: Spool, *reading: Any
) -> tuple[list[Any], list[str]]:
    notices: list[str] = []
    files = [FollowedFile(location, None, *reading) for location in locations]
    whole = [(file, file.take_all(notices)) for file in files]
    return [(file.location, file.cursor, rows) for file, rows in whole if rows], notices


def _take_again(earlier: Sequence[Any], spool: Spool) -> tuple[list[Any], list[str]]:
    taken = []
    for saved in earlier:
        partition = tuple((key, value) for key, value in saved["partition"])
        location = Location(saved["url"], saved["name"], partition=partition)
        file = FollowedFile(location, Cursor(*saved["cursor"]))
        file.verify()
        taken.append((location, file.cursor, file.taken()))
    return taken, []


def _with_data(spec: TableSpec, whole: Sequence[Location | None]) -> TableSpec:
    if not (data := tuple(filter(None, whole))):
        raise InputError(
            f"{spec.data[0]} has no whole row yet: {parameter('follow')} needs some, to fit the "
            "scaling and the categories"
        )
    return replace(spec, data=data)
