"""Getting a free worker ready to take over a site, since its imports alone take seconds."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from ...cluster import parcels
from ...cluster.member import ask


async def stand_by(run_id: str, plan: parcels.Parcel, dask_worker: Any) -> None:
    ask_group = partial(ask, run_id, worker=dask_worker)
    await asyncio.to_thread(lambda: parcels.unpack(plan, ask_group).trainer.load_code())
