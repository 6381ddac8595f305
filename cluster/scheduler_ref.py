"""A client's scheduler, in a form that another process can connect to."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from contextlib import suppress
from typing import IO, TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from distributed import Client, Security

#: For each client of a TLS cluster, a file with its `Security`. It goes when the client does.
_files: weakref.WeakKeyDictionary[Client, IO[bytes]] = weakref.WeakKeyDictionary()


class SchedulerRef(NamedTuple):
    """It holds no key, since it may be saved. It names a file that only this user can read."""

    address: str
    security_file: str | None = None

    @classmethod
    def of(cls, client: Client) -> SchedulerRef:
        from ..pubsub.directory import has_tls

        if not has_tls(client):
            return cls(client.scheduler.address)
        if client not in _files:
            file = tempfile.NamedTemporaryFile(prefix="driftsync-tls-")  # noqa: SIM115
            pickle.dump(client.security, file)
            file.flush()
            weakref.finalize(client, file.close)
            _files[client] = file
        return cls(client.scheduler.address, _files[client].name)

    def security(self) -> Security | None:
        """The client's own, on its machine and while it lives."""
        if self.security_file:
            with suppress(OSError), open(self.security_file, "rb") as file:
                # Someone else may have put a file under the name since.
                if not hasattr(os, "getuid") or os.fstat(file.fileno()).st_uid == os.getuid():
                    return pickle.load(file)
        return None
