"""Rows that a site fetches from the client, which holds them."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...cluster.member import LinkLost, over_link, topic
from ...pubsub import Pub, Sub
from ..models import Rows
from .read_ahead import abandoned
from .topics import ROWS

#: How often a wait for the client looks whether its site has ended.
_LOOK_SECONDS = 0.1


def fetch(run_id: str, key: int, start: int = 0) -> Iterator[Any]:
    """What the client serves under ``key``, from its ``start``-th item on."""
    reply = topic(run_id, f"{ROWS}/{uuid.uuid4().hex}")
    with over_link(Sub, reply) as sub, over_link(Pub, topic(run_id, ROWS)) as requests:
        server: dict[str, Any] = {}  # the client's subscription, once it has been asked
        while not abandoned().is_set():
            if not server and (server := requests.subscribers):
                over_link(requests.put, (reply, key, start))
            try:
                item = over_link(sub.get, _LOOK_SECONDS)
            except TimeoutError:
                if server.keys() - requests.subscribers.keys():
                    raise LinkLost("it lost its link to the client, which has its rows") from None
                continue
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item
    raise ConnectionError("the site ended while it waited for the client's rows")


@dataclass
class ClientPart:
    """Rows that a site fetches from the client once, and keeps for later passes."""

    run_id: str
    key: int
    n_rows: int
    _rows: Rows | None = field(default=None, repr=False)

    def load(self) -> Rows:
        if self._rows is None:
            self._rows = Rows.join(list(fetch(self.run_id, self.key)))
        return self._rows
