"""Opens a fleet's hosts, and makes sure that they end: on close, on collection or on exit."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...common.signals import Interrupts
from ...workers.envs.slot import Description
from .calls import Call
from .dispatch import Dispatcher, EnvPlan
from .hosts import Hosts, InlineHosts
from .settings import FleetSettings

if TYPE_CHECKING:
    from distributed import Client


class Lifetime:
    """Opens and closes a fleet's dispatcher, without keeping a dropped fleet alive."""

    def __init__(
        self, plan: Callable[[int], list[EnvPlan]], settings: FleetSettings, client: Client | None
    ) -> None:
        """``plan`` gives the environments, for the number of hosts that there may be."""
        interrupts = Interrupts(enabled=settings.backend == "dask")
        hosts = _hosts(client, settings, interrupts)
        self._closing = threading.RLock()  # a signal's handler may close it again
        self._closed = False
        try:
            plans = plan(settings.n_hosts or hosts.n_workers)
            self.dispatcher = Dispatcher(hosts, plans, settings, interrupts)
        except BaseException:
            hosts.close()
            raise
        # Being registered after the cluster's own handlers, it runs before them.
        atexit.register(self.close)
        try:
            built = self.dispatcher.build(Call("to build"), range(len(plans)), then_wait=True)
        except BaseException:
            self.close()
            raise
        self.descriptions: list[Description] = [built.values[i] for i in range(len(plans))]

    def close(self, timeout: float | None = None) -> None:
        with self._closing:
            if not self._closed:
                self._closed = True
                try:
                    self.dispatcher.close(timeout)
                finally:
                    atexit.unregister(self.close)

    def close_soon(self) -> None:
        """Close on a new thread, since the garbage collector may run on one that closing needs."""
        if not self._closed:
            threading.Thread(target=self.close, name="driftsync-fleet-close").start()


def _hosts(client: Any, settings: FleetSettings, interrupts: Interrupts) -> Hosts:
    if settings.backend == "inline":
        return InlineHosts(settings.isolation == "process")
    from .dask_hosts import DaskHosts

    return DaskHosts(client, settings, interrupts)
