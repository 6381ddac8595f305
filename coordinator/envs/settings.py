"""A fleet's settings, checked before anything starts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

Variables = Mapping[str, Any]

_CHOICES = {
    "on_failure": ("raise", "restart"),
    "isolation": ("host", "process"),
    "backend": ("dask", "inline"),
}


@dataclass(frozen=True)
class FleetSettings:
    n_hosts: int | None
    workers: Any
    resources: Mapping[str, float] | None
    avoid: Collection[str]
    env_vars: Variables | Sequence[Variables] | Callable[[int], Variables] | None
    timeout: float | None
    startup_timeout: float
    on_failure: str
    max_restarts: int
    isolation: str
    backend: str

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, got {getattr(self, name)!r}")
        if self.n_hosts is not None:
            whole_number("n_hosts", self.n_hosts, 1)
        whole_number("max_restarts", self.max_restarts, 0)
        if self.timeout is not None:
            _seconds("timeout", self.timeout)
        _seconds("startup_timeout", self.startup_timeout)
        if self.backend == "inline" and self.isolation == "host":
            if self.timeout is not None:
                raise ValueError(
                    'backend="inline" can enforce a timeout only if isolation="process"'
                )
            if self.env_vars:
                raise ValueError('backend="inline" can set env_vars only if isolation="process"')

    def variables(self, n_hosts: int) -> list[dict[str, str]]:
        """Each host's environment variables."""
        given = self.env_vars or {}
        if callable(given):
            each = [given(host) for host in range(n_hosts)]
        else:
            each = [given] * n_hosts if isinstance(given, Mapping) else list(given)
        if len(each) != n_hosts or not all(isinstance(one, Mapping) for one in each):
            raise ValueError(
                f"env_vars must be a dict, or give one for each of {n_hosts} hosts, got {each!r}"
            )
        return [{str(name): str(value) for name, value in one.items()} for one in each]


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def _seconds(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not float(value) > 0:
        raise ValueError(f"{name} must be a positive number of seconds, got {value!r}")
