"""Getting a free worker ready to take over a site, since its imports alone take seconds."""

from __future__ import annotations

import asyncio
import pickle


async def stand_by(plan: bytes) -> None:
    await asyncio.to_thread(lambda: pickle.loads(plan).trainer.load_code())
