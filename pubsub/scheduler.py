"""Calls to the handlers of scheduler plugins, from any thread of a worker or a client."""

from typing import Any

from ..common.pickling import PackedError
from .channel import pack, unpack
from .owner import Owner
from .session import Session


def call(handler: str, *, worker: Any = None, client: Any = None, **kwargs: Any) -> Any:
    """Call `scheduler.handlers[handler](**kwargs)`, and wait for its result or its exception.

    Arguments and result travel as msgpack, so tuples arrive as lists. Raises LookupError if there
    is no such handler, and ConnectionError if the worker or client closes or loses its scheduler.
    """
    owner = Owner.find(worker, client)
    if owner.on_loop():
        raise RuntimeError(f"calling {handler!r} would block Dask's event loop; use a thread")
    packed = pack(kwargs)
    session = Session.acquire(owner)
    try:
        reply = session.loop.submit(session.transport.request, "call", handler, packed)
        succeeded, result = reply.result()
    finally:
        session.loop.finish(session.loop.submit(session.release))
    if succeeded:
        return unpack(result)
    raise PackedError(*result).unpack()
