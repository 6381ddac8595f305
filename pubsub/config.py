"""The `driftsync.pubsub` section of Dask's configuration."""

import re
from typing import NamedTuple

import dask.config
from dask.utils import parse_timedelta

from ..common.settings import OneOf

_ROUTES = OneOf("auto", "direct", "relay")
_DEFAULTS = {"route": "auto", "ports": None, "timeout": "10s", "scheduler-timeout": "5 minutes"}

dask.config.update_defaults({"driftsync": {"pubsub": _DEFAULTS}})


class PubSubConfig(NamedTuple):
    route: str
    ports: range | None
    timeout: float
    scheduler_timeout: float


def read_settings() -> PubSubConfig:
    """The configuration as it is now. Raises ValueError for a value that is not allowed."""
    route, ports, timeout, scheduler_timeout = (
        dask.config.get(f"driftsync.pubsub.{key}", default) for key, default in _DEFAULTS.items()
    )
    _ROUTES.check("driftsync.pubsub.route", route)
    return PubSubConfig(
        route,
        _parse_ports(ports),
        _parse_timeout("timeout", timeout),
        _parse_timeout("scheduler-timeout", scheduler_timeout),
    )


def _parse_ports(ports: object) -> range | None:
    if ports is None:
        return None
    if match := re.fullmatch(r"(\d+)(?::(\d+))?", str(ports)):
        first, last = int(match[1]), int(match[2] or match[1])
        if 0 < first <= last < 2**16:
            return range(first, last + 1)
    raise ValueError(f"driftsync.pubsub.ports must be a range like '9000:9100', got {ports!r}")


def _parse_timeout(key: str, timeout: str | float) -> float:
    try:
        if 0 < (seconds := float(parse_timedelta(timeout))) <= 86_400:
            return seconds
    except (KeyError, IndexError, TypeError, ValueError):
        pass
    raise ValueError(
        f"driftsync.pubsub.{key} must be a time like '10s', of a day at most, got {timeout!r}"
    )
