"""The Dask worker or client that a Pub or a Sub belongs to."""

import asyncio
import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

from distributed import Client, Worker, get_client, get_worker
from distributed.comm import connect, get_address_host
from distributed.core import Status, send_recv

from . import directory


class Interface(NamedTuple):
    """The host on which a process listens, and the one by which others reach it."""

    listening: str
    advertised: str


@dataclass(frozen=True)
class Owner:
    """A worker or a client. The other field is None."""

    worker: Any
    client: Any

    @classmethod
    def find(cls, worker: Any, client: Any) -> "Owner":
        """The one given, else the worker of the running task, else the current client."""
        if worker is not None and client is not None:
            raise ValueError("give worker= or client=, not both")
        if not isinstance(worker, Worker | None) or not isinstance(client, Client | None):
            raise TypeError(
                f"worker= takes a Worker and client= a Client, got {worker or client!r}"
            )
        if worker is None and client is None:
            try:
                worker = get_worker()
            except ValueError:
                try:
                    client = get_client()
                except ValueError:
                    raise ValueError(
                        "Pub/Sub needs a Dask cluster: start a Client, or pass worker= or client="
                    ) from None
        return cls(worker, client)

    @property
    def name(self) -> str:
        return self.worker.address if self.worker else self.client.id

    def on_loop(self) -> bool:
        """Whether this thread runs the owner's event loop, and so must not block."""
        running = asyncio._get_running_loop()
        return running is not None and running is (self.worker or self.client).loop.asyncio_loop

    def problem(self) -> str | None:
        """Why the owner can't be used, if it can't."""
        if self.client:
            status = self.client.status
            if status == "connecting":
                return "the Dask client is not connected to its scheduler"
            return None if status == "running" else f"the Dask client is {status}"
        if self.worker.status in (Status.closing, Status.closed, Status.failed):
            return f"the Dask worker is {self.worker.status.name}"
        return None

    async def connect(self, session: str) -> tuple[Any, bool]:
        """A comm to the directory, which is installed if need be, and whether to encrypt links."""
        node = self.worker or self.client
        address = node.scheduler.address
        comm = await connect(address, **node.connection_args)
        try:
            await send_recv(
                comm,
                op="register_scheduler_plugin",
                plugin=pickle.dumps(directory.Directory()),
                name=directory.NAME,
                idempotent=True,
            )
            worker = self.worker.address if self.worker else None
            await comm.write({"op": directory.HANDLER, "session": session, "worker": worker})
            scheduler_has_tls = await comm.read()
        except BaseException as error:
            comm.abort()
            if isinstance(error, ImportError):
                raise ConnectionError(
                    f"the scheduler at {address} can't import driftsync ({error}): install"
                    " driftsync in the scheduler's Python environment, as on the workers"
                ) from None
            raise
        # A proxy may end TLS before the scheduler, or begin it after this end.
        return comm, scheduler_has_tls or directory.has_tls(node) or "cipher" in comm.extra_info

    def interface(self, comm: Any) -> Interface:
        """The interface that Dask uses. Behind NAT a worker advertises an address not its own."""
        if self.worker:
            addresses = self.worker.listener.listen_address, self.worker.address
        else:
            addresses = comm.local_address, comm.local_address
        return Interface(*map(_host, addresses))


def _host(address: str) -> str:
    return "127.0.0.1" if address.startswith("inproc://") else get_address_host(address)
