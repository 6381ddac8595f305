"""A run's store, as a site on Dask reaches it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from ...cluster import parcels
from ...cluster.member import Member
from ...common.stash import Stash


class GroupStore:
    """A `RunStore` that asks the run's group, on the scheduler."""

    def __init__(self, member: Member) -> None:
        self._ask = member.ask

    def attach(self, attachments: Mapping[str, bytes]) -> None:
        attach(attachments, self._ask)

    def attachment(self, name: str) -> bytes | None:
        return attachment(name, self._ask)

    def final_estimate(self) -> np.ndarray | None:
        snapshot = self._ask("final_snapshot")
        return None if snapshot is None else parcels.unpack(snapshot, self._ask).commit.estimate

    def warn(self, text: str) -> None:
        self._ask("warn", text)


def attach(attachments: Mapping[str, bytes], ask: parcels.Ask) -> None:
    ask("keep_attachments", {k: parcels.send(Stash.of(v), ask) for k, v in attachments.items()})


def attachment(name: str, ask: parcels.Ask) -> bytes | None:
    parcel = ask("attachment", name)
    return None if parcel is None else parcels.unpack(parcel, ask)


def fetch_all(names: Iterable[str], ask: parcels.Ask) -> dict[str, bytes]:
    found = {name: attachment(name, ask) for name in names}
    return {name: data for name, data in found.items() if data is not None}
